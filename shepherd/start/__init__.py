"""Starts a tree's first process."""
