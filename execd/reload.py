"""Reads execd's configuration again, on SIGHUP."""

from collections.abc import Callable
from pathlib import Path

from ..common import log
from ..common.config import load_settings
from ..common.daemon.loop import Loop
from ..common.errors import UserError
from .boundary.gpus import Gpus
from .config import ExecdSettings
from .host.io_thread import IoThread

_RELOADABLE = (
    *("slots", "gpus", "gpu_devices", "resources"),
    *("prolog", "epilog", "hook_timeout", "leftover_grace", "sendmail"),
    *("health_check", "health_interval", "health_timeout"),
    *("report_interval", "sick_retry", "connections_per_user"),
)


class Reloader:
    def __init__(
        self,
        loop: Loop,
        path: Path,
        settings: ExecdSettings,
        gpus: Gpus,
        apply: Callable[[ExecdSettings], None],
    ) -> None:
        self._loop = loop
        self._path = path
        self._latest = settings
        self._gpus = gpus
        self._apply = apply
        self._gpu_finder: IoThread | None = None

    def reload(self) -> None:
        try:
            fields = load_settings(ExecdSettings, self._path).fields()
        except UserError as error:
            log.error("kept the old configuration", problem=error)
            return
        for name, value in fields.items():
            if name not in _RELOADABLE and value != getattr(self._latest, name):
                log.warning("this setting takes effect at the next start", setting=name)
        self._latest = self._latest.replace(**{name: fields[name] for name in _RELOADABLE})
        if self._latest.gpus == []:
            self._apply(self._latest)
            return
        # No GPU is given out under its new name before the drivers have said which one that is.
        self._gpu_finder = self._gpu_finder or IoThread(self._loop, "gpus")
        self._gpu_finder.add(self._gpus.discover, lambda _: self._apply(self._latest))
        self._gpu_finder.flush()
