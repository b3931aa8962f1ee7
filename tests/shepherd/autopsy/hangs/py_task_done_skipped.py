import queue, signal, threading
signal.alarm(600)
work = queue.Queue()
results = []
def worker():
    while True:
        row = work.get()  # INNOCENT
        try:
            results.append(int(row))
        except ValueError:
            continue
        work.task_done()
def drain(rows):
    for row in rows:
        work.put(row)
    work.join()  # CAUSE
for _ in range(4):
    threading.Thread(target=worker, daemon=True).start()
drain(["1", "2", "n/a", "4"])
print(sum(results))
# NAMES: drain
