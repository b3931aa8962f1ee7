import queue, threading, time
items = queue.Queue()
def produce():
    items.put(1 / 0)
def watch_disk():
    while True: time.sleep(4)
threading.Thread(target=watch_disk, daemon=True).start()
threading.Thread(target=produce, name="producer").start()
items.get()  # CAUSE
# NAMES: earlier failure: "Exception in thread producer"
