import os, threading
barrier = threading.Barrier(12)
def step(number):
    if number == 7:
        os.mkfifo("input")
        open("input")  # CAUSE
    barrier.wait()  # ALSO
threads = [threading.Thread(target=step, args=(number,)) for number in range(12)]
for each in threads: each.start()
for each in threads: each.join()
# NAMES: FIFO input | 10 of its peers
