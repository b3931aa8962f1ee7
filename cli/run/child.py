"""`nostray run`, for a daemon that starts it with `python_command`."""

import sys

from ..main import run_and_exit


def main() -> None:
    run_and_exit("nostray", ["run", *sys.argv[1:]])
