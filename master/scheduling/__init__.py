"""Which waiting job starts next, and where. Nothing here does I/O."""
