import multiprocessing, os
from concurrent.futures import ProcessPoolExecutor, as_completed
def load(shard):
    if shard == 5:
        os.mkfifo("shard")
        open("shard", "w")  # CAUSE
if __name__ == "__main__":
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        for done in as_completed([pool.submit(load, shard) for shard in range(9)]):  # ALSO
            done.result()
# NAMES: FIFO | busy worker
