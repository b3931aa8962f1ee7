"""`--listen`: nothing listens beyond loopback without it."""

import re
import socket
from dataclasses import dataclass

from ...common.errors import UserError
from ..addresses import is_loopback, join_address, own_address_towards, resolve, split_address

AUTO = "auto"
_EVERYWHERE = ("0.0.0.0", "::", "*")


@dataclass(frozen=True)
class Listen:
    host: str
    port: int | None = None

    def address(self, usual_port: int) -> str:
        ip = resolve(self.host)
        if is_loopback(ip) and not is_loopback(self.host):
            raise UserError(
                f"--listen: {self.host} resolves to {ip} here, which no other host can reach; "
                "give the IP address of its network interface"
            )
        return join_address(ip, self.port or usual_port)


def parse_listen(text: str) -> Listen:
    found = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::(\d{1,5}))?", text, re.ASCII)
    if not found or not 0 < int(found[3] or 1) < 65536:
        raise UserError(f"--listen {text}: expected HOST or HOST:PORT, as in 10.0.0.5:6444", 2)
    return Listen(found[1] or found[2], int(found[3]) if found[3] else None)


def as_others_dial(address: str) -> str:
    host, port = split_address(address)
    return join_address(socket.getfqdn(), port) if host in _EVERYWHERE else address


def execd_address(listen: Listen | None, usual_port: int, master: str) -> str:
    master_host, _ = split_address(master)
    if listen is None and not is_loopback(master_host):
        raise UserError(
            "qrsh and MPI need the other hosts to reach this one; add `--listen auto` for the "
            "address that faces the master, or `--listen IP`",
            2,
        )
    listen = listen or Listen("127.0.0.1")
    if listen.host == AUTO:
        listen = Listen(own_address_towards(master_host), listen.port)
    return listen.address(usual_port)
