import time
while open("/etc/passwd").read() != "ready":  # a state file that never changes
    time.sleep(1)  # CAUSE
# NAMES: a loop that sleeps and looks again
