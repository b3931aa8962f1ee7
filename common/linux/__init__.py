"""The kernel's interfaces: system calls, /proc, small files and passing descriptors."""
