"""`nostray execd --config F`."""

import argparse
from pathlib import Path

from ...execd.daemon import Execd
from ...shepherd.linux import set_title


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nostray execd",
        description="Run this host's execd in the foreground. Stopping it leaves jobs running.",
        epilog="example: nostray execd --config /etc/nostray/execd.toml",
    )
    parser.add_argument("--config", type=Path, default=Path("/etc/nostray/execd.toml"), metavar="F")
    execd = Execd(parser.parse_args(arguments).config)
    set_title(f"nostray-execd {execd.node.settings.host}")
    execd.run()
    return 0
