"""Notices that a tree has run out of time, or hangs."""
