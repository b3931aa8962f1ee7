"""This host's files, cgroups, users and units."""
