"""Chooses the network addresses that daemons listen at."""

import ipaddress
import socket

from ..common.errors import UserError


def split_address(address: str) -> tuple[str, int]:
    """`tcp://HOST:PORT`, as the configuration has it."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def resolve(host: str) -> str:
    """ZeroMQ listens at an IP address, never at a name."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot resolve {host!r}: {error}; give an IP address") from None
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_address_towards(host: str) -> str:
    """Asks the routing table. Connecting a datagram socket sends nothing."""
    target = resolve(host)
    with open_socket(target, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((target, 1))
        except OSError as error:
            raise UserError(
                f"this host has no route to {host}: {error.strerror}; check its network"
            ) from None
        return str(probe.getsockname()[0])


def open_socket(ip: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, kind)
