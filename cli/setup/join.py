"""The join string: all that a node needs to know of its master. None of it is secret."""

import re
from dataclasses import dataclass

from zmq.utils import z85

from ...common.config import Address
from ...common.errors import UserError
from ...common.ids import Name

_PATTERN = re.compile(r"([^:@]+):([0-9a-f]{64})@(.+)")


@dataclass(frozen=True)
class Join:
    cluster: str
    key: str
    address: str

    def __str__(self) -> str:
        """The key is in hexadecimal, since Z85 is full of what shells and YAML interpret."""
        key = z85.decode(self.key.encode()).hex()
        return f"{self.cluster}:{key}@{self.address.removeprefix('tcp://')}"

    def settings(self) -> dict[str, str]:
        return {"cluster": self.cluster, "master": self.address, "master_key": self.key}


def parse_join(text: str) -> Join:
    try:
        if found := _PATTERN.fullmatch(text.strip()):
            key = z85.encode(bytes.fromhex(found[2])).decode()
            return Join(str(Name(found[1])), key, str(Address(f"tcp://{found[3]}")))
    except ValueError:
        pass
    raise UserError(
        f"{text[:200]!r} is not a join string (CLUSTER:KEY@HOST:PORT); copy all of it from the "
        "output of `nostray setup master`, which can be run again",
        2,
    )
