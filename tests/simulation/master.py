"""The real master and its database, with a model of its sockets and clock."""

import functools
import sqlite3

from nostray.common.ids import Name
from nostray.common.protocol.master_execd import Request
from nostray.common.records import decode, encode
from nostray.master.core.state_machine import TICK_SECONDS
from nostray.master.db.store import Store
from nostray.master.model.records import Now

from .execd import CLUSTER
from .timeline import Daemon

_EPOCH = 1.7e9


def key_of(host):
    return f"key of {host}"


@functools.cache
def _empty_database(cluster):
    store = Store.in_memory()
    record = store.cluster().replace(cluster=Name(cluster))
    store.db.execute("UPDATE cluster SET record = ?", (encode(record),))
    store.commit()
    return store.db.serialize()


def open_database(image):
    database = sqlite3.connect(":memory:")
    database.deserialize(image)
    return database


class HeadNode:
    """What outlives a master."""

    def __init__(self, world, settings):
        self.settings = settings
        self.database = open_database(_empty_database(CLUSTER))
        self.disk_full = False
        self.wall_clock_error = 0.0
        self.master = None
        self._world = world

    def start(self, on_empty_database=False):
        if self.master is None:
            empty = on_empty_database and open_database(_empty_database("another"))
            self.master = MasterDaemon(self._world, self, empty or self.database)


class _FragileStore(Store):
    def __init__(self, daemon, database):
        self._daemon = daemon
        super().__init__(database)
        self.space = self
        self._on_reserve = False

    def commit(self):
        if self.db.in_transaction:
            self._daemon.step()
            self._need_room()
            super().commit()
            self._daemon.committed()
            self._daemon.step()

    def keep_reserve(self):
        pass

    def draw_on_reserve(self):
        self._on_reserve = self._daemon.world.random.random() < 0.6
        return self._on_reserve

    def has_room_again(self):
        return not self._daemon.node.disk_full

    def _need_room(self):
        if self._daemon.node.disk_full:
            self._on_reserve = self._on_reserve and self._daemon.world.random.random() < 0.9
        if self._daemon.node.disk_full and not self._on_reserve:
            raise sqlite3.OperationalError("database or disk is full")


class MasterDaemon(Daemon):
    def __init__(self, world, node, database):
        super().__init__(world, "master")
        self.node = node
        self.connections = {}
        self.is_impostor = database is not node.database
        self._database = database
        self._clock_offset = world.random.uniform(0, 1000)
        keys = {name: key_of(name) for name in world.machines}
        store = _FragileStore(self, database)
        self.service = world.master_service(node.settings, store, keys, self._now(), self._log)
        world.referee.master_started()
        self.later(TICK_SECONDS, self._tick)

    def die(self):
        super().die()
        self.node.master = None
        self._database.rollback()
        for connection in self.connections.values():
            self.world.network.cut(connection)

    def committed(self):
        if not self.is_impostor:
            self.world.referee.committed(self._database)

    def receive(self, connection, records):
        self.world.time.note(self.name, "<-", connection.execd.name, records)
        for record in records:
            if isinstance(record, Request):
                self.world.referee.requested(decode(record.body))
        self.service.receive(connection.route, connection.execd.name, records, self._now())

    def end_turn(self):
        busy = False
        for route, records in self.service.end_turn(self._now()).items():
            self.step()
            connection = self.connections[route]
            self.world.referee.ordered(connection.execd.machine, records)
            if connection.open_at_master:
                self.world.network.to_execd(connection, records)
            else:
                self.service.undelivered(route, self._now(), nothing_sent=True)
                busy = True
        if busy or self.service.busy:
            self.post(lambda: None)

    def _tick(self):
        self.later(TICK_SECONDS, self._tick)
        self.service.tick(self._now())

    def _now(self):
        now = self.world.time.now
        return Now(now + self._clock_offset, _EPOCH + now + self.node.wall_clock_error)

    def _log(self, line):
        assert "trace" not in line.details, line.details["trace"]
        self.world.time.note(self.name, "log:", line.event, line.details)
