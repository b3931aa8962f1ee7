"""What runs use, now and over time."""
