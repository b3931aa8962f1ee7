import subprocess
subprocess.run("sleep 100 & echo started", shell=True, capture_output=True)  # ALSO
# NAMES: pipe held open by | (sleep 100), whose parent has exited
