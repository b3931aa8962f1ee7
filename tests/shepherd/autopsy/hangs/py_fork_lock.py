import threading, os, time
lock = threading.Lock()
def hold():
    with lock: time.sleep(0.5)
threading.Thread(target=hold).start(); time.sleep(0.1)
pid = os.fork()
if pid == 0:
    lock.acquire()  # CAUSE
    os._exit(0)
os.waitpid(pid, 0)
# NAMES: a lock | fork
