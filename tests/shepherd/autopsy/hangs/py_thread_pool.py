import time
from concurrent.futures import ThreadPoolExecutor
def fetch(number):
    time.sleep(500 * (number == 3))  # CAUSE
with ThreadPoolExecutor(4) as pool:
    list(pool.map(fetch, range(8)))  # ALSO
# NAMES: busy worker | ThreadPoolExecutor
