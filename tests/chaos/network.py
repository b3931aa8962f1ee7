"""A network namespace for each host, on one bridge, with partitions made by nftables."""

import os
import subprocess

_FIREWALL = """
flush ruleset
table ip chaos {{
    chain input {{
        type filter hook input priority 0;
        {rule}
    }}
}}
"""


class Network:
    def __init__(self, hosts):
        assert os.getpid() == 1, "outside the sandbox, this would change the machine's own network"
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, 1)}
        self._cuts = []  # pairs of hosts; partitions may overlap
        _ip(None, "link set lo up", "link add name hub up type bridge")
        for host, address in self.addresses.items():
            _ip(
                None,
                f"netns add {host}",
                f"link add name to-{host} up master hub type veth peer name eth0 netns {host}",
            )
            _ip(host, "link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")

    def cut(self, pairs):
        self._cuts += pairs
        self._apply(pairs)

    def mend(self, pairs):
        for pair in pairs:
            self._cuts.remove(pair)
        self._apply(pairs)

    def _apply(self, pairs):
        for host in sorted({host for pair in pairs for host in pair}):
            others = {other for pair in self._cuts if host in pair for other in pair} - {host}
            addresses = ", ".join(self.addresses[other] for other in others)
            rules = _FIREWALL.format(rule=f"ip saddr {{ {addresses} }} drop" if others else "")
            subprocess.run([*inside(host), "nft", "-f", "-"], input=rules, text=True, check=True)


def inside(host):
    """Not `ip netns exec`, which mounts a new /sys, and so hides the cgroups."""
    return ["nsenter", f"--net=/run/netns/{host}"]


def _ip(host, *commands):
    words = [*(inside(host) if host else ()), "ip", "-batch", "-"]
    subprocess.run(words, input="\n".join(commands) + "\n", text=True, check=True)
