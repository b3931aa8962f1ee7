"""What is put around each run on this host, one concern to a file. `steps.py` has the order."""
