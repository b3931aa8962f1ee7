"""What a job waits for before it may be scheduled: holds, and other jobs."""
