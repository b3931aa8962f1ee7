import threading, time
def beat():
    time.sleep(500)
def upload():
    threading.Event().wait()  # CAUSE
for i in range(4):
    threading.Thread(target=beat, name=f"harmless-daemon-{i}", daemon=True).start()
threading.Thread(target=upload, name="culprit").start()
print("3 passed", flush=True)
# NAMES: "culprit" | non-daemon
