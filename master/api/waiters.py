"""Requests that are answered later: long polls, bulk controls and questions to hosts."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ...common.protocol.jobs import User
from ...common.protocol.user_master import Problem
from ...common.records import Record
from ..model.records import RefusedError

_PER_SESSION = 20_000


class Ticket(NamedTuple):
    """Names a request. Its id means something only on its connection."""

    route: bytes
    id: int


class Waiter(NamedTuple):
    user: User
    request: Record
    topics: list[Hashable]  # what it is waiting for


class Waiters:
    def __init__(self) -> None:
        self._by_route: dict[bytes, dict[int, Waiter]] = {}
        self._by_topic: dict[Hashable, dict[Ticket, None]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_route.values()))

    def __bool__(self) -> bool:
        return bool(self._by_route)

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket.id in self._by_route.get(ticket.route, ())

    def add(self, ticket: Ticket, user: User, request: Record, topics: Iterable[Hashable]) -> None:
        self.remove(ticket)
        if len(self._by_route.get(ticket.route, ())) >= _PER_SESSION:
            text = f"{_PER_SESSION} commands on this host are waiting for the master; end some"
            raise RefusedError(Problem.OVER_LIMIT, text)
        waiter = Waiter(user, request, list(dict.fromkeys(topics)))
        self._by_route.setdefault(ticket.route, {})[ticket.id] = waiter
        for topic in waiter.topics:
            self._by_topic.setdefault(topic, {})[ticket] = None

    def remove(self, ticket: Ticket) -> Waiter | None:
        on_route = self._by_route.get(ticket.route, {})
        waiter = on_route.pop(ticket.id, None)
        if waiter:
            if not on_route:
                del self._by_route[ticket.route]
            for topic in waiter.topics:
                del self._by_topic[topic][ticket]
                if not self._by_topic[topic]:
                    del self._by_topic[topic]
        return waiter

    def remove_route(self, route: bytes) -> None:
        for id in list(self._by_route.get(route, ())):
            self.remove(Ticket(route, id))

    def take(self, topic: Hashable) -> list[tuple[Ticket, Waiter]]:
        if topic not in self._by_topic:
            return []
        tickets = list(self._by_topic[topic])
        return [(ticket, waiter) for ticket in tickets if (waiter := self.remove(ticket))]
