"""`nostray master` and `nostray execd`. Each imports only its own daemon, which keeps it small."""

import argparse
from pathlib import Path

from ..common.linux.syscalls import require_pidfds, set_title


def master(arguments: list[str]) -> int:
    from ..master.daemon import Daemon
    from .gridengine.submit.option_files import check_default_request

    about = "Run the master in the foreground. SIGHUP reloads its configuration."
    daemon = Daemon(_config("master", about, arguments), check_default_request)
    set_title("nostray-master")
    daemon.run()
    return 0


def execd(arguments: list[str]) -> int:
    from ..execd.daemon import Execd

    about = "Run this host's execd in the foreground. Stopping it leaves jobs running."
    config = _config("execd", about, arguments)
    require_pidfds()
    daemon = Execd(config)
    set_title(f"nostray-execd {daemon.executor.settings.host}")
    daemon.run()
    return 0


def _config(name: str, description: str, arguments: list[str]) -> Path:
    usual = Path(f"/etc/nostray/{name}.toml")
    example = f"example: nostray {name} --config {usual}"
    parser = argparse.ArgumentParser(f"nostray {name}", description=description, epilog=example)
    parser.add_argument("--config", default=usual, metavar="F", help="default: %(default)s")
    return Path(parser.parse_args(arguments).config)
