"""Describes every record type, so that a change to a released one is noticed.

After adding a record or a field, refresh the description: python -m tests.formats.schema
"""

import importlib
import json
import pkgutil
from pathlib import Path

from nostray.common import protocol
from nostray.common.records import Record, field_types
from nostray.execd.core import model
from nostray.execd.host import spool
from nostray.execd.inspection.usage import curves
from nostray.execd.qrsh import disconnect_actions
from nostray.master.mail import letters
from nostray.master.model import job_class, records

DESCRIPTION = Path(__file__).with_name("records-v1.json")
IN_THE_SPOOL = model, spool, curves, disconnect_actions
IN_THE_DATABASE = records, job_class, letters


def record_types():
    names = [module.name for module in pkgutil.iter_modules(protocol.__path__)]
    modules = [importlib.import_module(f"{protocol.__name__}.{name}") for name in names]
    return [
        value
        for module in (*modules, *IN_THE_SPOOL, *IN_THE_DATABASE)
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Record)
        and value.__module__ == module.__name__
    ]


def spell(kind):
    """A type as it travels, without the modules that it lives in."""
    if arguments := getattr(kind, "__args__", ()):
        outer = getattr(kind, "__origin__", None)
        inner = [spell(argument) for argument in arguments]
        return f"{outer.__name__}[{', '.join(inner)}]" if outer else " | ".join(inner)
    return kind.__name__


def describe():
    return {
        cls.__name__: {
            name: f"{spell(kind)} = {getattr(cls, name)!r}" if hasattr(cls, name) else spell(kind)
            for name, kind in field_types(cls).items()
        }
        for cls in record_types()
    }


if __name__ == "__main__":
    DESCRIPTION.write_text(json.dumps(describe(), indent=1, sort_keys=True) + "\n")
