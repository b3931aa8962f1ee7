"""The master's decisions. Nothing here does I/O."""
