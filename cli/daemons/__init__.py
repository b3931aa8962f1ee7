"""The commands that run a daemon in the foreground."""
