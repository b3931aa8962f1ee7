"""The parts of qacct."""
