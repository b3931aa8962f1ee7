"""`nostray execd --config F`."""

import argparse
from pathlib import Path

from ...common.linux.syscalls import require_pidfds, set_title
from ...execd.daemon import Execd


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nostray execd",
        description="Run this host's execd in the foreground. Stopping it leaves jobs running.",
        epilog="example: nostray execd --config /etc/nostray/execd.toml",
    )
    parser.add_argument("--config", type=Path, default=Path("/etc/nostray/execd.toml"), metavar="F")
    config = parser.parse_args(arguments).config
    require_pidfds()
    execd = Execd(config)
    set_title(f"nostray-execd {execd.executor.settings.host}")
    execd.run()
    return 0
