"""The autopsy: what a tree was doing when it was found to hang, and the likely cause."""

from .evidence import Subject
from .report import write

__all__ = ["Subject", "write"]
