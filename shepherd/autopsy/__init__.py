"""The autopsy: what a tree was doing when it was found to hang, and the likely cause.

A shepherd holds only `runner` and `access`. All else is loaded by a fresh interpreter, at `main`.
"""
