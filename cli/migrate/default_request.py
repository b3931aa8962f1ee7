"""The cell's `sge_request`, which qconf does not show."""

import os

from ...common.errors import UserError
from ...common.input_files import MIB, decode_text, read_bounded
from ..gridengine.submit.option_files import check_default_request
from .result import Result


def cell_file(name: str) -> str:
    root, cell = os.environ.get("SGE_ROOT", ""), os.environ.get("SGE_CELL") or "default"
    return f"{root}/{cell}/common/{name}"


def import_default_request(result: Result) -> None:
    """A line that our qsub refuses is left out, or no job could be submitted."""
    path = cell_file("sge_request")
    if not os.path.exists(path):
        return
    try:
        text = decode_text(read_bounded(path, MIB), path)
    except (OSError, UserError) as error:
        result.omit(path, str(error))
        return
    kept = []
    for line in map(str.strip, text.split("\n")):
        if not line or line.startswith("#"):
            continue
        try:
            check_default_request(line)
        except UserError as error:
            result.omit(f"{path}, {line}", str(error).removeprefix("default_request:1: "))
        else:
            kept.append(line)
    if kept:
        result.master["default_request"] = "\n".join(kept)
