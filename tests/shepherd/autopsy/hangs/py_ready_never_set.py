import logging, logging.handlers, queue, socket, threading, time
from concurrent.futures import ThreadPoolExecutor
records, ready, stop = queue.Queue(), threading.Event(), threading.Event()
def announce():
    while not stop.wait(5): records.put("alive")  # INNOCENT
def archive():
    while True: records.get()  # INNOCENT
class Database:
    def __init__(self, up): self.up = up
    def connect(self, address):
        while socket.socket().connect_ex(address):
            time.sleep(2)  # CAUSE
        self.up.set()
unused = socket.socket(); unused.bind(("127.0.0.1", 0))
pool = ThreadPoolExecutor(3); list(pool.map(abs, range(9)))
for work, arguments in (announce, ()), (archive, ()), (Database(ready).connect, (unused.getsockname(),)):
    threading.Thread(target=work, args=arguments, daemon=True).start()
ready.wait()  # ALSO
# NAMES: could end that wait
