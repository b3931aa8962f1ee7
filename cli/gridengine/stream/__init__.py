"""The parts of qrsh that carry a task's streams."""
