import multiprocessing, os
def work(number):
    if number == 2:
        os._exit(1)
multiprocessing.get_context("fork").Pool(3).map(work, range(6))  # CAUSE
# NAMES: workers are all idle | died
