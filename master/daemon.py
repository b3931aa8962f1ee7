"""The sockets, clock, signals and files around the master."""

import gc
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from ..common import VERSION, log
from ..common.config import load_settings
from ..common.daemon.keys import ensure_key_pair
from ..common.daemon.locks import lock_for_life, write_pid_file
from ..common.daemon.loop import Loop
from ..common.daemon.priority import ask_for_priority
from ..common.daemon.systemd import report_to_systemd
from ..common.daemon.zmq_link import Listener, new_context
from ..common.errors import UserError
from ..common.records import FormatError, NewerFormatError, Record
from .core.state_machine import TICK_SECONDS
from .db.store import Store
from .host_keys import HostKeys
from .model.config import MasterSettings
from .model.outbox import LogLine
from .model.records import Now
from .service import Master
from .unix_groups import GroupLookup

# A collection stops the loop while it walks its generation. So the middle one stays small,
# and the oldest, with every job and hardly a cycle, is seldom walked.
GC_THRESHOLDS = (20_000, 1, 10_000)
_NEED_A_RESTART = ("database", "key_file", "hosts_dir", "listen", "pid_file", "metrics")
_KEY_SCAN_SECONDS = 2.0
_GROUP_SECONDS = 60.0


class Daemon:
    def __init__(self, config: Path, check_default_request: Callable[[str], None]) -> None:
        """Only the commands know qsub's options, so they lend the check. It raises UserError."""
        self._config = config
        self._check_default_request = check_default_request
        self._settings = settings = GroupLookup(self._load_settings(), config).wait()
        self._lookup: GroupLookup | None = None
        self._is_reloading = False
        self._loop = loop = Loop()
        loop.on_signal(signal.SIGTERM, loop.stop)
        loop.on_signal(signal.SIGINT, loop.stop)
        loop.on_signal(signal.SIGHUP, self._reload)
        store = _open_locked(Path(settings.database))
        keys = ensure_key_pair(Path(settings.key_file))
        self._hosts = HostKeys(Path(settings.hosts_dir))
        self._began = time.monotonic()
        self._master = Master(settings, store, self._hosts.by_name, _now(), _log, self._vitals)
        self._heard: set[bytes] = set()  # in this turn
        self._context = new_context()
        self._listener = Listener(
            loop, self._context, settings.listen, keys, self._admits, self._deliver, self._malformed
        )
        loop.call_every(TICK_SECONDS, lambda: self._master.tick(_now()))
        loop.call_every(_KEY_SCAN_SECONDS, lambda: self._refresh_keys(thorough=True))
        loop.call_every(TICK_SECONDS, self._finish_lookup)
        loop.call_every(_GROUP_SECONDS, self._refresh_groups)
        if settings.metrics:
            self._serve_metrics(settings.metrics)
        if settings.pid_file:
            write_pid_file(Path(settings.pid_file))
        state = self._master.core.state
        log.info(
            "master started",
            release=VERSION,
            cluster=state.cluster.cluster,
            key=keys.public,
            listen=self._listener.address,
            jobs=len(state.jobs),
        )
        if state.halted:
            log.error("halted", why=state.halted)

    def run(self) -> None:
        gc.set_threshold(*GC_THRESHOLDS)
        ask_for_priority()
        report_to_systemd(self._loop, self._summary)
        self._loop.run(self._end_turn)
        self._master.store.close()
        self._context.destroy(linger=200)
        log.info("master stopped")

    def _summary(self) -> str:
        state = self._master.core.state
        return (
            state.starts_nothing
            or f"hosts connected: {len(state.sessions)}; jobs: {len(state.jobs)}"
        )

    def _admits(self, key: str) -> bool:
        self._refresh_keys()
        return key in self._hosts.names

    def _deliver(self, route: bytes, key: str, records: list[Record]) -> None:
        if not self._heard:
            self._refresh_keys()
        self._heard.add(route)
        if name := self._hosts.names.get(key):
            self._master.receive(route, name, records, _now())
        else:
            problem = "its key has been revoked; put it back in the master's hosts_dir as NAME.pub"
            self._master.refuse(route, f"(key {key})", problem)

    def _malformed(self, route: bytes, error: FormatError) -> None:
        if isinstance(error, NewerFormatError):
            problem = f"the master (release {VERSION}) cannot read this execd; upgrade the master"
            self._master.refuse(route, "(unknown)", f"{problem}. It says: {error}")

    def _end_turn(self) -> None:
        failed = False
        for route, records in self._master.end_turn(_now()).items():
            # On a connection that may have closed, one record goes ahead. If it cannot be sent
            # then nothing was, and new runs need not wait for the host to come back.
            ahead = 0 if route in self._heard else 1
            nothing_sent = not self._listener.send(route, records[:ahead])
            if nothing_sent or not self._listener.send(route, records[ahead:]):
                self._master.undelivered(route, _now(), nothing_sent)
                failed = True
        self._heard.clear()
        if failed or self._master.busy:
            self._loop.turn_again()

    def _refresh_keys(self, thorough: bool = False) -> None:
        if self._hosts.refresh(thorough):
            log.info("read the hosts' keys", hosts=len(self._hosts.by_name))
            self._master.core.admit(self._hosts.by_name, _now())

    def _load_settings(self) -> MasterSettings:
        settings = load_settings(MasterSettings, self._config)
        self._check_default_request(settings.default_request)
        return settings

    def _reload(self) -> None:
        self._refresh_keys(thorough=True)
        try:
            settings = self._load_settings()
            lookup = GroupLookup(settings, self._config)
        except UserError as error:
            log.error("kept the old configuration", why=error)
            return
        for name in _NEED_A_RESTART:
            if getattr(settings, name) != getattr(self._settings, name):
                log.warning("this setting takes effect at the next start", setting=name)
        if self._lookup:
            self._lookup.cancel()
        self._lookup, self._is_reloading = lookup, True
        self._finish_lookup()

    def _refresh_groups(self) -> None:
        try:
            if not self._lookup:
                self._lookup = GroupLookup(self._master.core.state.settings, self._config)
                self._is_reloading = False
        except UserError as error:
            log.error("kept the groups' old members", why=error)

    def _finish_lookup(self) -> None:
        core = self._master.core
        try:
            if not (settings := self._lookup and self._lookup.poll()):
                return
        except UserError as error:
            kept = "old configuration" if self._is_reloading else "groups' old members"
            log.error(f"kept the {kept}", why=error)
        else:
            if self._is_reloading or settings.group_members != core.state.settings.group_members:
                core.configure(settings, _now())
                log.info(f"reloaded the {'configuration' if self._is_reloading else 'groups'}")
        self._lookup = None

    def _serve_metrics(self, address: str) -> None:
        from .metrics import Metrics  # prometheus_client is large

        master = self._master  # which replaces its handlers and core when it starts over
        Metrics(self._loop, address, lambda: master.handlers.status(), lambda: master.core.state)

    def _vitals(self) -> dict[str, float]:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return {
            "rss": pages * os.sysconf("SC_PAGE_SIZE"),
            "uptime": time.monotonic() - self._began,
            "longest_pause": self._loop.longest_turn,
        }


def _open_locked(database: Path) -> Store:
    if database.parent.is_dir():
        # Not the database itself: closing any descriptor of it would drop SQLite's own locks.
        lock_for_life(
            Path(f"{database.resolve()}.lock"),
            f"another master is using {database}; stop it first",
        )
    return Store.open(database)


def _now() -> Now:
    return Now(time.monotonic(), time.time())


def _log(line: LogLine) -> None:
    (log.warning if line.warning else log.info)(line.event, **line.details)
