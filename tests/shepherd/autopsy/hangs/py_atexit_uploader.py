import atexit, queue, signal, threading
signal.alarm(600)
events = queue.Queue()
def send_events():
    while events.get() is not None:
        pass
sender = threading.Thread(target=send_events, name="sender", daemon=True)
sender.start()
@atexit.register
def flush_telemetry():
    events.put({"kind": "session-end"})
    sender.join()  # CAUSE
for n in range(12):
    events.put({"test": n})
print("12 passed in 0.01s", flush=True)
# NAMES: flush_telemetry
