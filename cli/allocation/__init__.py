"""nostray beneath another scheduler: in its allocations, and around its jobs."""
