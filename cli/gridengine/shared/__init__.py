"""What several Grid Engine commands need."""
