import threading
accounts, journal, both = threading.Lock(), threading.RLock(), threading.Barrier(2)
def audit():
    with journal:
        both.wait()
        with accounts:  # CAUSE
            pass
threading.Thread(target=audit, name="audit").start()
with accounts:
    both.wait()
    journal.acquire()  # CAUSE
# NAMES: deadlock | lock held by | "audit"
