"""Squares two numbers, each in a job that DRMAA submits."""

import os

from gridmap import grid_map

if __name__ == "__main__":
    squares = grid_map(pow, [[2, 2], [3, 2]], temp_dir=os.getcwd(), require_cluster=True)
    print("sum", sum(squares))
