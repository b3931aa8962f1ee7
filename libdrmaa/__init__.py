"""drmaa.h, and libdrmaa.so where it was built. cli/sge_root.py copies both into `$SGE_ROOT`."""
