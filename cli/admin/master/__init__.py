"""Commands about the master."""
