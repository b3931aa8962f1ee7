"""Sends a large spec to a host once for all the tasks that run there together."""

from zlib import crc32

from ..common.ids import Name, RunId
from ..common.protocol.jobs import JobSpec
from ..common.protocol.master_execd import Dispatch, SharedSpec
from ..common.records import Record, encode
from .model.state import State

_LARGE_KIB = 64


class SharedSpecs:
    """If a host turns out to lack a spec, it drops the Dispatch, which then counts as lost."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._carriers: dict[tuple[bytes, str], RunId] = {}  # by route and spec
        self._latest: SharedSpec | None = None  # the link encodes one record once for all hosts

    def messages_for(self, route: bytes, dispatch: Dispatch, first: bool) -> list[Record]:
        job, host = self._state.jobs.get(dispatch.run.job), self._state.sessions.get(route)
        if not (job and job.kib >= _LARGE_KIB and host and host.record.facts.takes_shared_specs):
            return [dispatch]
        shared = self._latest
        if shared is None or shared.spec is not dispatch.spec:
            id = Name(f"{job.id}-{crc32(encode(dispatch.spec)):08x}")
            shared = self._latest = SharedSpec(id=id, spec=dispatch.spec)
        slim = dispatch.replace(spec=JobSpec(name=job.name), spec_id=shared.id)
        carrier = self._carriers.get((route, shared.id))
        if first and carrier and self._is_on(route, carrier):
            return [slim]
        self._carriers[route, shared.id] = dispatch.run
        return [shared, slim]

    def forget_unused(self) -> None:
        self._latest = None
        self._carriers = {key: it for key, it in self._carriers.items() if self._is_on(key[0], it)}

    def _is_on(self, route: bytes, run: RunId) -> bool:
        host = self._state.sessions.get(route)
        return host is not None and run in host.runs and not host.runs[run].shares[host.name].gone
