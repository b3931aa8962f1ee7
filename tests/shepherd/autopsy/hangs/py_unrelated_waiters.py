import queue, socket, threading
class Service:
    def __init__(self):
        self.results, self.reload = queue.Queue(), threading.Event()
        self.control, self.operator = socket.socketpair()
    def reread_settings(self):
        self.reload.wait()  # INNOCENT
    def obey(self):
        self.control.recv(1)  # INNOCENT
    def compute(self):
        for number in range(2): self.results.put(number)
    def collect(self):
        return [self.results.get() for _ in range(3)]  # CAUSE
service = Service()
for work in service.reread_settings, service.obey, service.compute:
    threading.Thread(target=work, daemon=True).start()
service.collect()
# NAMES: empty queue
