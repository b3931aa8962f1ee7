import threading
ready = False
def poll_device():
    while not ready: pass  # CAUSE
threading.Thread(target=poll_device, name="poller").start()
# NAMES: "poller" | spinning
