"""The real master and execd cores in a modelled cluster. See docs/fault-testing.md."""
