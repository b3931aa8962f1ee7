"""The mail that `-m` and `-M` ask for. The master words it, and an execd sends it."""
