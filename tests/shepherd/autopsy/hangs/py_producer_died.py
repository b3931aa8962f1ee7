import multiprocessing, sys
context = multiprocessing.get_context("fork")
results = context.Queue()
context.Process(target=sys.exit, args=(3,)).start()
results.get()  # CAUSE
# NAMES: has exited with 3
