"""Keeps the cluster's `default_request` where qsub can read it without asking anybody."""

import os
from contextlib import suppress

from ...common import log
from ...common.channel import cluster_request_path
from ...common.linux.files import replace_file
from ..config import ExecdSettings


class ClusterDefaults:
    """The file is in the spool, which outlives a reboot. A link beside the socket leads to it."""

    def __init__(self, settings: ExecdSettings) -> None:
        self._path = f"{settings.spool}/sge_request"
        self._link = cluster_request_path(settings.socket)
        self._written: str | None = None
        self._failing = False
        if os.path.exists(self._path):
            self._make_link()

    def _make_link(self) -> None:
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._link), 0o755, exist_ok=True)
            if os.readlink(self._link) != self._path:
                os.unlink(self._link)
        with suppress(OSError):
            os.symlink(self._path, self._link)

    def note(self, text: str) -> None:
        """Call with each roster's."""
        if text == self._written and (not text or os.path.exists(self._link)):
            return
        try:
            self._write(text)
        except OSError as error:
            if not self._failing:
                log.warning("cannot store the cluster's default_request", why=error)
            self._failing = True
        else:
            self._written, self._failing = text, False

    def _write(self, text: str) -> None:
        if not text:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            return
        replace_file(self._path, text.encode(), 0o644, sync=False)
        self._make_link()
