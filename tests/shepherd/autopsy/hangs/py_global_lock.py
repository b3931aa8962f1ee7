import ctypes
library = ctypes.PyDLL("./libcallback.so")
library.run_in_thread(ctypes.CFUNCTYPE(None)(lambda: None))
# NAMES: deadlock | global lock | run_in_thread (callback_lib.cpp:3)
