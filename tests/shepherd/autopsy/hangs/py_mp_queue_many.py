import multiprocessing as mp
def produce(q):
    q.put(b"x" * 1000000)
q = mp.Queue()
workers = [mp.Process(target=produce, args=(q,)) for _ in range(4)]
for worker in workers: worker.start()
for worker in workers: worker.join()  # CAUSE: joined before the queue was drained
# NAMES: deadlock | full pipe
