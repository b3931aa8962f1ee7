"""execd's decisions. Nothing here does I/O."""
