"""`nostray autopsy JOB` on this host: asks each task's shepherd, and gathers the answers."""

from dataclasses import dataclass, field

from ...common.daemon.loop import Loop
from ...common.ids import Name, RunId
from ...common.protocol.autopsy import Autopsies, AutopsyResult, ExamineRun, TakeAutopsy
from ...common.protocol.jobs import User
from ...common.protocol.user_master import Failure, Problem
from ...common.records import encode
from ..executor import Executor
from . import views
from .scan_queue import Respond

_ANSWERS_WITHIN = 13.0  # over a shepherd's own limit, and under the master's for a question
_MOST_CALLERS = 16  # of one run
_MOST_DATA = 1 << 24
_NO_ANSWER = "Autopsy: taken on request.\nThe shepherd gave none: it is stopped, or older than 0.2."


@dataclass(eq=False)
class _Gathering:
    tasks: list[Name]
    callers: list[Respond]
    results: dict[Name, AutopsyResult] = field(default_factory=dict)


class RequestedAutopsies:
    """One at a time for a run: a caller who comes meanwhile gets the same."""

    def __init__(self, loop: Loop, executor: Executor) -> None:
        self._loop = loop
        self._executor = executor
        self._under_way: dict[RunId, _Gathering] = {}

    def ask(self, request: ExamineRun, user: User, is_manager: bool, respond: Respond) -> None:
        run = self._executor.core.runs.get(request.run)
        tasks = [task.name for task in run.job_tasks() if task.state] if run else []
        if run and not is_manager and views.owner_uid(run) != user.uid:
            text = f"job {run.id.job} is not yours; only its owner and the managers may examine it"
            respond(encode(Failure(problem=Problem.DENIED, text=text)))
        elif not tasks:
            respond(encode(Autopsies()))
        elif (gathering := self._under_way.get(request.run)) is None:
            gathering = self._under_way[request.run] = _Gathering(tasks, [respond])
            self._loop.call_later(_ANSWERS_WITHIN, lambda: self._answer(request.run, gathering))
            order = TakeAutopsy(with_data=request.with_data)
            for task in tasks:
                self._executor.shepherds.tell(request.run, task, order)
        elif len(gathering.callers) < _MOST_CALLERS:
            gathering.callers.append(respond)
        else:
            text = "too many are waiting for this job's autopsy; ask again in a moment"
            respond(encode(Failure(problem=Problem.OVER_LIMIT, text=text)))

    def take(self, run: RunId, task: Name, result: AutopsyResult) -> None:
        gathering = self._under_way.get(run)
        if gathering and task in gathering.tasks:
            room = _MOST_DATA - sum(len(each.data) for each in gathering.results.values())
            gathering.results[task] = (
                result if len(result.data) <= room else result.replace(data="")
            )
            if len(gathering.results) == len(gathering.tasks):
                self._answer(run, gathering)

    def _answer(self, run: RunId, gathering: _Gathering) -> None:
        if self._under_way.get(run) is not gathering:
            return
        del self._under_way[run]
        silent = AutopsyResult(text=_NO_ANSWER)
        results = {task: gathering.results.get(task, silent) for task in gathering.tasks}
        body = encode(Autopsies(by_task={task: it for task, it in results.items() if it.text}))
        for respond in gathering.callers:
            respond(body)
