"""Reads the file that `nostray hosts export` writes."""

import json

from ....common.errors import UserError
from ....common.ids import Name
from ....common.input_files import MIB, STDIN, read_bounded
from ....common.protocol.user_master import HostRow
from ....common.records import build

_LARGEST_FILE = 32 * MIB


def read_host_records(path: str) -> list[HostRow]:
    """`-` is standard input."""
    data = read_bounded(STDIN if path == "-" else path, _LARGEST_FILE)
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or not isinstance(document.get("hosts"), list):
            raise ValueError('it has no list named "hosts"')
        rows = [build(HostRow, entry) for entry in document["hosts"]]
        return list({Name(row.host): row for row in rows}.values())
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"cannot read the hosts in {path}: {error}; write the file with `nostray hosts export`"
        ) from None
