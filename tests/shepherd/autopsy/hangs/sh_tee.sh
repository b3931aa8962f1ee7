"$PYTHON" py_fork_lock.py | tee /dev/null
# NAMES: py_fork_lock.py:8 | a lock
