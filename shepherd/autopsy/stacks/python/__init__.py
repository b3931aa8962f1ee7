"""Python's threads and tasks, read from the interpreter's memory."""
