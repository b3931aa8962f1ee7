"""`nostray execd --config F`."""

import argparse
from pathlib import Path

from setproctitle import setproctitle

from ...execd.daemon import Execd


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nostray execd",
        description="Run this host's execd in the foreground. Stopping it leaves jobs running.",
        epilog="example: nostray execd --config /etc/nostray/execd.toml",
    )
    parser.add_argument("--config", type=Path, default=Path("/etc/nostray/execd.toml"), metavar="F")
    execd = Execd(parser.parse_args(arguments).config)
    setproctitle(f"nostray-execd {execd.node.settings.host}")
    execd.run()
    return 0
