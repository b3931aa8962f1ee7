import multiprocessing, threading
def download(number):
    if number == 17:
        threading.Event().wait()  # CAUSE
multiprocessing.get_context("fork").Pool(36).map(download, range(36), 1)  # ALSO
# NAMES: download
