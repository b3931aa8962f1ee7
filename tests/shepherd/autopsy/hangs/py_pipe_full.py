import subprocess
p = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
p.wait()  # CAUSE: nobody reads the pipe
# NAMES: deadlock | (head -c | full pipe whose reader is
