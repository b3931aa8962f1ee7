"""Settings, jobs, runs and hosts, as data. Nothing here does I/O."""
