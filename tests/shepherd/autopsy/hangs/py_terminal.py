import os
ours, theirs = os.openpty()
def ask():
    return os.read(theirs, 100)  # CAUSE
ask()
# NAMES: input from the terminal /dev/pts/
