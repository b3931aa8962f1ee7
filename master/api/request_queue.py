"""Users take turns, so that no number of one user's requests keeps another's waiting."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ...common.protocol.jobs import User
from ...common.protocol.user_master import Problem, Submit
from ...common.records import MAX_REQUEST_BYTES, MAX_REQUEST_COLLECTIONS, Record, build, peek
from ..model.records import RefusedError
from ..model.work import SLICE, Turns
from .waiters import Ticket

_SMALL_BYTES = 1 << 16
_MAX_BYTES = 1 << 20  # but for a submission
_BYTES_PER_USER = 8 * MAX_REQUEST_BYTES
_STEPS_PER_TURN = 2 * SLICE


class Asked(NamedTuple):
    ticket: Ticket
    user: User
    request: bytes | Record  # a long poll that has been woken is decoded already

    @property
    def size(self) -> int:
        return len(self.request) if isinstance(self.request, bytes) else 0

    def decoded(self) -> Record:
        """Raises FormatError or RefusedError."""
        if not isinstance(self.request, bytes):
            return self.request
        kind, fields = peek(self.request, MAX_REQUEST_COLLECTIONS)
        if kind is not Submit and self.size > _MAX_BYTES:
            text = f"only a submission may have more than {_MAX_BYTES} bytes; split the request"
            raise RefusedError(Problem.OVER_LIMIT, text)
        return build(kind, fields)


class RequestQueue:
    """A request is served as it arrives, unless it is large or its user has had their slice."""

    def __init__(self) -> None:
        self._turns: Turns[Ticket, Asked] = Turns()
        self._uids: dict[Ticket, int] = {}
        self._bytes: Counter[int] = Counter()
        self._spent: dict[int, int] = {}  # in this turn, by uid
        self._total = 0
        self._gave_way = False

    def __len__(self) -> int:
        return len(self._uids)

    def is_due(self, asked: Asked) -> bool:
        uid = asked.user.uid
        has_steps = self._total < _STEPS_PER_TURN and self._spent.get(uid, 0) < SLICE
        return has_steps and asked.size <= _SMALL_BYTES and not self._turns.count(uid)

    def charge(self, user: User, steps: int) -> None:
        self._spent[user.uid] = self._spent.get(user.uid, 0) + steps
        self._total += steps

    def add(self, asked: Asked) -> None:
        uid = asked.user.uid
        if asked.ticket in self._uids:  # execd has asked again
            return
        if self._bytes[uid] + asked.size > _BYTES_PER_USER:
            raise RefusedError(Problem.OVER_LIMIT, "too many large requests at once; send fewer")
        self._bytes[uid] += asked.size
        self._uids[asked.ticket] = uid
        self._turns.add(uid, asked.ticket, asked)

    def remove(self, ticket: Ticket) -> None:
        uid = self._uids.pop(ticket, None)
        if uid is not None and (asked := self._turns.remove(uid, ticket)):
            self._bytes[uid] -= asked.size

    def take_slice(self) -> Iterator[Asked]:
        """Call once in each turn, and charge for each request before taking the next."""
        # The answers to those who did not have to wait leave first, though not turn after turn.
        others = not all(map(self._turns.count, self._spent))
        self._gave_way = bool(self._turns) and others and not self._gave_way
        until = self._total + SLICE
        while self._turns and not self._gave_way and self._total < until:
            asked = self._turns.next()
            self.remove(asked.ticket)
            yield asked
        self._spent.clear()
        self._total = 0
