"""execd's sockets: to users, to the master and to other execds."""
