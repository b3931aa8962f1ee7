"""Decides whether a quiet tree is getting anywhere. In any doubt, it is."""
