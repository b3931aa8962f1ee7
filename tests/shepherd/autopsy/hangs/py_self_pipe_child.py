import subprocess, select, os, threading
helper = subprocess.Popen(["sleep", "300"])
r, w = os.pipe()
def work(): threading.Event().wait(); os.write(w, b"x")  # CAUSE
threading.Thread(target=work, daemon=True).start()
select.select([r], [], [])
# NAMES: within its own process
