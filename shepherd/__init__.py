"""Start, watch, measure and end one process tree."""
