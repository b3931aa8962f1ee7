"""Settings that make runtimes write their output at once, where it is watched.

Output that is held back looks like silence, and is lost to a kill.
"""

UNBUFFERED = {b"PYTHONUNBUFFERED": b"1", b"GFORTRAN_UNBUFFERED_PRECONNECTED": b"y"}
