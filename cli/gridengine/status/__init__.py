"""The parts of qstat."""
