import multiprocessing as mp, os
def produce(q):
    os.mkfifo("in"); q.put(open("in").read())  # CAUSE
if __name__ == "__main__":
    q = mp.Manager().Queue()
    mp.Process(target=produce, args=(q,)).start()
    q.get()  # ALSO
# NAMES: FIFO in
