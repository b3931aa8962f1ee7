"""Carries qrsh streams between a client and its task."""
