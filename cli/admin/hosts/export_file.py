"""Reads the file that `nostray hosts export` writes."""

import json
import sys
from pathlib import Path

from ....common.errors import UserError
from ....common.ids import Name
from ....common.protocol.user_master import HostRow
from ....common.records import build


def read_host_records(path: str) -> list[HostRow]:
    """`-` is standard input."""
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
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
