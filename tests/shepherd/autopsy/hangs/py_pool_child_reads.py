import os, subprocess
from concurrent.futures import ThreadPoolExecutor
os.mkfifo("part3")
def checksum(n):
    if n != 3: open(f"part{n}", "w").close()
    subprocess.run(["md5sum", f"part{n}"], capture_output=True)  # ALSO
with ThreadPoolExecutor(4) as pool:
    list(pool.map(checksum, range(8)))
# NAMES: md5sum | FIFO
