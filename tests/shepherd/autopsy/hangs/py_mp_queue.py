import multiprocessing as mp
def produce(q):
    q.put(b"x" * 1000000)
q = mp.Queue()
p = mp.Process(target=produce, args=(q,)); p.start()
p.join()  # CAUSE: joined before the queue was drained
# NAMES: deadlock | full pipe
