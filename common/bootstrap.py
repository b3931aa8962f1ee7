"""Starts our code in an interpreter without `site`: sooner, smaller, and with no .pth file run."""

import os
import sys

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def in_place_of_site() -> str:
    """Lines for `python -S`, after which it finds what this process does."""
    paths = [path for path in sys.path if os.path.isabs(path)]
    return (
        "import sys\n"
        f"sys.path[:] = {paths!a}\n"
        "sys.modules['nostray'] = package = type(sys)('nostray')\n"
        f"package.__path__ = [{_PACKAGE_FOLDER!a}]\n"
    )
