"""Removes what a run leaves on this host, without blocking the loop."""
