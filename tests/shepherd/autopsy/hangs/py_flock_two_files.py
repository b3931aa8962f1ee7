import fcntl, os, time
def update(first, second):
    one = open(first, "w"); fcntl.flock(one, fcntl.LOCK_EX)
    while not os.path.exists(second): time.sleep(0.01)
    time.sleep(0.3)
    fcntl.flock(open(second, "w"), fcntl.LOCK_EX)  # CAUSE
update(*(("index.lock", "cache.lock") if os.fork() else ("cache.lock", "index.lock")))
# NAMES: deadlock | index.lock | cache.lock
