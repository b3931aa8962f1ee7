import atexit, subprocess
helper = subprocess.Popen(["tail", "-f", "/dev/null"])
def tidy():
    helper.wait(timeout=500)  # ALSO
atexit.register(tidy)
# NAMES: (tail -f
