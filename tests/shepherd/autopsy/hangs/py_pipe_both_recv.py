import multiprocessing as mp
def stage(line):
    line.send("hello")
    line.recv()  # CAUSE
near, far = mp.Pipe()
mp.get_context("fork").Process(target=stage, args=(far,)).start()
near.recv()
near.recv()  # ALSO
# NAMES: stage | socket
