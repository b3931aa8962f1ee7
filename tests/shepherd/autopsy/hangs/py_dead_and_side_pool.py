from concurrent.futures import ThreadPoolExecutor
import multiprocessing as mp, time, os
def work(n):
    if n == 2: os._exit(1)
def sync():
    while True: time.sleep(2)  # INNOCENT
pool = mp.Pool(2)
ThreadPoolExecutor(1).submit(sync)
pool.map(work, range(4))  # CAUSE
# NAMES: workers are all idle
