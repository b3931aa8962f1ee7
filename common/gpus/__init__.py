"""Finds and samples GPUs. A failing card can hang any call to its driver, so a child makes them."""
