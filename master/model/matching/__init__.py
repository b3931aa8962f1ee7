"""Wildcards, and the expressions that Grid Engine makes of them."""
