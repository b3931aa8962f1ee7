"""Connections that lose, repeat, delay and reorder messages, and break."""

import itertools

from nostray.common.records import decode, encode

_HEARTBEAT_TIMEOUT = 8.0


class Connection:
    """Between one execd and one master. Each end learns of its breaking in its own time."""

    def __init__(self, route, execd, master):
        self.route = route
        self.execd = execd
        self.master = master
        self.broken = False
        self.open_at_master = True


class Network:
    def __init__(self, world):
        self.cut_off = set()  # host names
        self.loss = self.repetition = self.reordering = 0.0
        self.serialise = False
        self._world = world
        self._routes = itertools.count(1)
        self._last_arrival = {}

    def heal(self):
        self.cut_off.clear()
        self.loss = self.repetition = self.reordering = 0.0

    def dial(self, execd):
        master = self._world.head_node.master
        if master is None or execd.name in self.cut_off:
            return None
        connection = Connection(b"%d" % next(self._routes), execd, master)
        master.connections[connection.route] = connection
        return connection

    def cut(self, connection):
        if connection is None or connection.broken:
            return
        connection.broken = True
        time, execd = self._world.time, connection.execd
        execd.later(self._time_to_notice(execd.name), execd.link.dropped, connection)
        time.after(self._time_to_notice(execd.name), setattr, connection, "open_at_master", False)

    def to_master(self, connection, records):
        master = connection.master
        if not connection.broken:
            self.carry(connection.execd, master, records, master.receive, connection)

    def to_execd(self, connection, records):
        execd = connection.execd
        if not connection.broken:
            self.carry(connection.master, execd, records, execd.link.receive)

    def carry(self, sender, receiver, records, deliver, *context):
        if self.cut_off and sender is not receiver and self.cut_off & {sender.name, receiver.name}:
            return
        if self.serialise:
            records = [decode(encode(record)) for record in records]
        random, time = self._world.random, self._world.time
        if self.loss or self.repetition or self.reordering:
            in_order = []
            for record in records:
                copies = self._mistreat(sender.name, record)
                for delay in copies:
                    receiver.later(delay, deliver, *context, [record])
                if not copies or (len(copies) == 2 and random.random() < 0.5):
                    in_order.append(record)
            records = [record for record in in_order if not self._loses(sender.name, record)]
        if records:
            way = sender.name, receiver.name
            arrival = max(time.now + self._world.moment(), self._last_arrival.get(way, 0.0))
            self._last_arrival[way] = arrival
            time.at(arrival, receiver.arrive, deliver, *context, records)

    def _mistreat(self, who, record):
        """The delays of the copies that travel out of order."""
        random, chance = self._world.random, self._world.random.random()
        if chance >= self.repetition + self.reordering:
            return []
        repeated = chance < self.repetition
        self._world.time.count(who, "message repeated" if repeated else "message delayed", record)
        return [random.choice((0.02, 1, 12)) * random.random() for _ in range(1 + repeated)]

    def _loses(self, who, record):
        lost = self._world.random.random() < self.loss
        if lost:
            self._world.time.count(who, "message lost", record)
        return lost

    def _time_to_notice(self, host):
        if host in self.cut_off or self._world.random.random() < 0.1:
            return _HEARTBEAT_TIMEOUT * self._world.random.random()
        return self._world.moment()
