"""`nostray` and the Grid Engine commands: parse, ask, print."""
