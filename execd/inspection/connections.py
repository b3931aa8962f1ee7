"""Finds the processes that hold a TCP connection."""

import ipaddress
from contextlib import suppress

import psutil

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def holders_of(connection: list[str]) -> set[int]:
    """`connection` is the holder's address and port, and then its peer's."""
    with suppress(ValueError, OSError, psutil.Error):
        own, own_port, peer, peer_port = connection
        wanted = (_address(own), int(own_port), _address(peer), int(peer_port))
        return {
            it.pid
            for it in psutil.net_connections("tcp")
            if it.pid
            and it.laddr
            and it.raddr
            and (_address(it.laddr.ip), it.laddr.port, _address(it.raddr.ip), it.raddr.port)
            == wanted
        }
    return set()


def _address(text: str) -> Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
