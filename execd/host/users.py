"""Names the users who call. A directory service can hang, so the loop never waits for one."""

import grp
import pwd
import time
from collections.abc import Callable
from contextlib import suppress

from ...common.daemon.loop import Loop
from ...common.protocol.jobs import User
from .io_thread import IoThread

_FRESH_SECONDS = 60.0
_MOST_REMEMBERED = 10_000


class UserNames:
    def __init__(self, loop: Loop) -> None:
        self._io_thread = IoThread(loop, "accounts")
        self._known: dict[tuple[int, int], tuple[float, User]] = {}
        self._waiting: dict[tuple[int, int], list[Callable[[User], None]]] = {}

    def name(self, uid: int, gid: int, named: Callable[[User], None]) -> None:
        """Calls `named` at once if the user is fresh in memory, and otherwise after a look-up."""
        fresh_until, user = self._known.get((uid, gid), (0.0, None))
        if user and time.monotonic() < fresh_until:
            named(user)
            return
        if (uid, gid) not in self._waiting:
            self._waiting[uid, gid] = []
            self._look_up(uid, gid)
        self._waiting[uid, gid].append(named)

    def _look_up(self, uid: int, gid: int) -> None:
        found: list[User] = []

        def done(_: OSError | None) -> None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[uid, gid] = time.monotonic() + _FRESH_SECONDS, found[0]
            for named in self._waiting.pop((uid, gid)):
                named(found[0])

        self._io_thread.add(lambda: found.append(look_up_user(uid, gid)), done)
        self._io_thread.flush()


def look_up_user(uid: int, gid: int) -> User:
    """A number stands in for a name that is missing, or is not UTF-8."""
    name, group = str(uid), str(gid)
    with suppress(KeyError, OSError, UnicodeError):
        name = pwd.getpwuid(uid).pw_name.encode().decode()
    with suppress(KeyError, OSError, UnicodeError):
        group = grp.getgrgid(gid).gr_name.encode().decode()
    return User(name=name, uid=uid, gid=gid, group=group)
