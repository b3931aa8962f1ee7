"""What execd and the master share: the loop, links, keys, locks, metrics and systemd."""
