import threading, time
slots = threading.Semaphore(2)
def heartbeat():
    while True: time.sleep(30)  # INNOCENT
def download(n):
    slots.acquire()  # CAUSE
threading.Thread(target=heartbeat, daemon=True).start()
threads = [threading.Thread(target=download, args=(n,)) for n in range(5)]
for thread in threads: thread.start()
for thread in threads: thread.join()
# NAMES: download
