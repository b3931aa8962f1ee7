"""Finds the job that an ssh connection came from, by asking the hosts that it could be on."""

import os
from contextlib import suppress

from ...common.errors import UserError
from ...common.protocol.logins import LoginRun
from ...common.protocol.user_execd import HostView, ViewHost
from ..addresses import split_address
from ..admin.host_client import ask_hosts
from ..client import Client

_SECONDS = 10.0
_MOST_HOSTS = 64
_MOST_JOBS = 500


def run_at_source(socket: str, own_host: str, runs: list[LoginRun]) -> LoginRun | None:
    connection = os.environ.get("SSH_CONNECTION", "").split()
    if len(connection) != 4:
        return None
    addresses = {peer.host: split_address(peer.address)[0] for run in runs for peer in run.peers}
    # With no match, it came over another of some host's networks, or from outside.
    matching = [host for host, address in addresses.items() if address == connection[0]]
    hosts = (matching or list(addresses))[:_MOST_HOSTS]
    jobs = list(dict.fromkeys(run.run.job for run in runs))[:_MOST_JOBS]
    request = ViewHost(jobs=jobs, connection=connection, processes=False)
    others = [host for host in hosts if host != own_host]
    os.environ["NOSTRAY_SOCKET"] = socket
    views = list(ask_hosts(others, request, HostView, _SECONDS).by_host.values())
    if own_host in hosts:
        with suppress(UserError):  # this needs no master
            views.append(Client().ask(request, HostView, _SECONDS))
    found = {run.run for view in views for run in view.runs}
    return next((run for run in runs if {run.run} == found), None)
