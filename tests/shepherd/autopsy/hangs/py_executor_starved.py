from concurrent.futures import ThreadPoolExecutor
import threading
pool, both = ThreadPoolExecutor(2), threading.Barrier(2)
def outer():
    both.wait()
    return pool.submit(int).result()  # CAUSE
[each.result() for each in [pool.submit(outer), pool.submit(outer)]]
# NAMES: waiting for a result
