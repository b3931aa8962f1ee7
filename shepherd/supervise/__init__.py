"""The life of one tree, from its start until it is proven empty."""
