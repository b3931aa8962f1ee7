"""What the master remembers of runs that are over, and of those that have started."""
