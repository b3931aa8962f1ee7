"""`nostray import-gridengine`: from a live Grid Engine cell to our configuration."""
