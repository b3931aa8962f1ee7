"""`nostray up`: a private cluster on this machine."""
