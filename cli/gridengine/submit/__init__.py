"""From a command line and its files to a job."""
