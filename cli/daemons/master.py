"""`nostray master`: run the master in the foreground."""

import argparse
from pathlib import Path

from ...common.linux.syscalls import set_title
from ...master.daemon import Daemon
from ..gridengine.submit.option_files import check_default_request


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nostray master",
        description="Run the master in the foreground. SIGHUP reloads its configuration.",
        epilog="example: nostray master --config /etc/nostray/master.toml",
    )
    parser.add_argument(
        "--config", type=Path, default=Path("/etc/nostray/master.toml"), help="default: %(default)s"
    )
    daemon = Daemon(parser.parse_args(arguments).config, check_default_request)
    set_title("nostray-master")
    daemon.run()
    return 0
