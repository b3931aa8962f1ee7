"""What the kernel knows: processes, their system calls, and who holds the other end of each."""
