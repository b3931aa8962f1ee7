"""`nostray service STEP`: what the systemd units run besides the daemons."""

import argparse

from ...common.config import load_settings
from ...common.errors import UserError
from ...execd.config import ExecdSettings
from ...execd.shutdown import end_jobs
from ...master.model.config import MasterSettings
from ..gridengine.submit.option_files import check_default_request
from .paths import EXECD_CONFIG, MASTER_CONFIG


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="nostray service",
        description="The steps of the systemd units. The two checks read a daemon's configuration, "
        "so that `systemctl reload` fails on a bad one. end-jobs is the holder's ExecStop.",
        epilog="example: nostray service check-execd",
    )
    parser.add_argument("step", choices=("check-master", "check-execd", "end-jobs"))
    step = parser.parse_args(arguments).step
    if step == "check-master":
        check_default_request(load_settings(MasterSettings, MASTER_CONFIG).default_request)
    elif step == "check-execd":
        load_settings(ExecdSettings, EXECD_CONFIG)
    elif not end_jobs(EXECD_CONFIG):
        raise UserError("SIGKILL has not ended every process; `nostray ps --local` shows them")
    return 0
