"""A shepherd in a cluster: how it is launched, and how it talks to execd and to qrsh."""
