import os
os.mkfifo("results.fifo")
open("results.fifo").read()  # CAUSE
# NAMES: FIFO results.fifo | nobody has open for writing
