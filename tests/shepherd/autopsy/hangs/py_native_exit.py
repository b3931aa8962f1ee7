import ctypes, os
ctypes.CDLL(os.path.dirname(os.path.abspath(__file__)) + "/libengine.so")
print("Ran 3 tests OK", flush=True)
# NAMES: deadlock | Engine::~Engine (engine_lib.cpp:8) | join | mutex held by the main thread
