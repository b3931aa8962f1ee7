"""Real daemons and jobs under random signals and partitions. See docs/fault-testing.md."""
