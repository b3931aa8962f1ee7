"""Judges each step against the guarantees.

It knows what really happened on the machines, and what the master has committed. It never asks a
core for its opinion. Whatever ends a job needs an *excuse*: something that was done to that run.
"""

from .hosts import HostChecks
from .master import MasterChecks


class Referee(MasterChecks, HostChecks):
    pass
