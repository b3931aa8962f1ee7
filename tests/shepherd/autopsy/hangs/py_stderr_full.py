import subprocess
def build():
    child = subprocess.Popen("seq 99999 >&2; echo built", shell=True, stdout=-1, stderr=-1)
    return child.stdout.read(), child.stderr.read()  # CAUSE
build()
# NAMES: deadlock | full pipe | read from a pipe
