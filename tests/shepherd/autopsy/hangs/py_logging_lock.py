import logging, threading
registry, both = threading.Lock(), threading.Barrier(2)
class Lazy:
    def __str__(self):
        both.wait()
        with registry:  # CAUSE
            return ""
logging.basicConfig()
threading.Thread(target=logging.error, args=("%s", Lazy())).start()
with registry:
    both.wait()
    logging.error("registered")  # CAUSE
# NAMES: deadlock | lock held by
