"""`nostray setup`: from an installed wheel to systemd services."""
