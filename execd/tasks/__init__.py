"""Launches shepherds, and talks to them."""
