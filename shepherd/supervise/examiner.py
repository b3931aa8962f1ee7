"""Has autopsies of one tree taken: one at a time for its supervisor, and one for a client."""

import os
import time
from collections.abc import Callable

from ...common.protocol.autopsy import AutopsyResult, Subject
from ..autopsy.runner import AutopsyRunner
from ..loop import EventLoop
from ..start.spawn import FirstProcess
from ..tree import Tree
from ..watch.output import OutputWatch
from .rules import Rules

Done = Callable[[AutopsyResult], None]

_CONCLUDES_WITHIN = 3.0


class Examiner:
    def __init__(self, loop: EventLoop, tree: Tree, rules: Rules) -> None:
        self.first: FirstProcess | None = None
        self.output: OutputWatch | None = None
        self.suspended = False
        self._loop = loop
        self._tree = tree
        self._rules = rules
        self._runners: dict[bool, AutopsyRunner] = {}  # by whether a client asked for it

    def examine(self, detail: str, done: Done) -> None:
        """Nothing comes of it while another is under way."""
        self._start(False, detail, self._rules.standalone, done)

    def answer(self, with_data: bool, done: Done) -> None:
        """One that is under way answers this request too."""
        self._start(True, "taken on request", with_data, done)

    def cut_short(self) -> None:
        """The supervisor's own. Its findings so far stand."""
        if runner := self._runners.get(False):
            runner.finish()

    def conclude(self) -> None:
        """Once the tree is empty."""
        deadline = time.monotonic() + _CONCLUDES_WITHIN
        for runner in list(self._runners.values()):
            runner.conclude(deadline)

    def _start(self, requested: bool, detail: str, with_data: bool, done: Done) -> None:
        def finished(findings: AutopsyResult) -> None:
            self._runners.pop(requested, None)
            done(findings)

        if not self.first or requested in self._runners:
            return
        self.first.read_reports()
        subject = Subject(
            detail=detail,
            first_pid=self.first.pid,
            pids=self._tree.family(),
            reaper=os.getpid(),
            output_links=self._rules.outputs,
            output_files=[output.path for output in self.first.outputs if output.size is not None],
            tail=self.output.tail if self.output else b"",
            owner=self._rules.owner,
            suspended=self.suspended,
            parallel=self._rules.shared_watch,
            with_data=with_data,
        )
        try:
            self._runners[requested] = AutopsyRunner(self._loop, self._tree, subject, finished)
        except OSError as error:
            done(AutopsyResult(text=f"No autopsy: {error.strerror}."))
