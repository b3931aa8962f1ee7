import threading, queue
jobs = queue.Queue()
def drain():
    jobs.get()  # CAUSE
threading.Thread(target=drain, name="metrics").start()
print("3 passed", flush=True)
# NAMES: "metrics" | non-daemon
