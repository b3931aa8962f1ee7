"""The commands that act on jobs or queues which already exist."""
