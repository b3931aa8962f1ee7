import os, signal, threading
guard = threading.Lock()
def on_signal(*_):
    with guard:  # CAUSE
        pass
signal.signal(signal.SIGUSR1, on_signal)
with guard:
    os.kill(os.getpid(), signal.SIGUSR1)
    sum(range(1000))
# NAMES: on_signal | lock
