"""`nostray run`: one command under one shepherd, with no daemon."""
