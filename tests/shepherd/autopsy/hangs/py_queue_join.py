import queue, threading
work = queue.Queue()
def consume():
    while True:
        if work.get() == 2:  # ALSO
            continue
        work.task_done()
threading.Thread(target=consume, daemon=True).start()
for item in range(4): work.put(item)
work.join()  # CAUSE
# NAMES: marked done
