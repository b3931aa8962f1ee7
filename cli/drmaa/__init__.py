"""The logic of libdrmaa, which runs in a helper process beside the program that loaded it."""
