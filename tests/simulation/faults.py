"""All that can go wrong. Each history draws a few kinds, so that rare pairs meet often."""

from nostray.common.protocol.user_master import SetHostState
from nostray.master.db.store import Store

from .execd import LEASE
from .machine import DAMAGED, Spool
from .master import open_database
from .users import ADMIN

_HEARTBEAT_TIMEOUT = 8.0


class Faults:
    def __init__(self, world, only=()):
        """`only` names the kinds of fault, in place of the seed's choice."""
        self.active = True
        self._world = world
        self._random = random = world.random
        self._time = world.time
        self._backup = None
        self._burstiness = random.choice((0, 0.3, 0.6))
        self._ambushes = random.choice((0, 0.1, 0.3))
        self._kinds = random.sample(_KINDS, random.choice((1, 2, 3, 4, 6, 9, len(_KINDS))))
        self._kinds += random.choice(_FAVOURITES)
        if random.random() < 0.15:
            self._kinds += [Faults.restore_database] * 2
        if only:
            self._kinds, self._ambushes = [KINDS[name] for name in only], 0.3
        if Faults.restore_database in self._kinds:
            # A host with a new spool has no mark to show that the database is old.
            self._kinds = [kind for kind in self._kinds if kind is not Faults.lose_spool]
        network = world.network
        network.loss, network.repetition, network.reordering = (
            random.choice((0, 0, 0.03, 0.2)) for _ in range(3)
        )

    def strike(self, machine=None):
        """Faults come in bursts, since recovery is at its weakest in the middle of another."""
        if self.active:
            machine = machine or self._random.choice(list(self._world.machines.values()))
            self._world.referee.struck(machine)
            self._random.choice(self._kinds)(self, machine)
            if self._random.random() < self._burstiness:
                self._time.after(self._a_while() / 4, self.strike, machine)

    def ambush(self, machine):
        """Called when a task starts or ends, or execd does. Faults then meet work in progress."""
        if self._random.random() < self._ambushes:
            self._time.after(2 * self._world.moment(), self.strike, machine)

    def stop(self):
        world, node = self._world, self._world.head_node
        self.active = node.disk_full = False
        world.network.heal()
        if node.master and node.master.is_impostor:
            node.master.die()
        node.start()
        for machine in world.machines.values():
            machine.spool.full = machine.prolog_fails = machine.launcher_stopped = False
            machine.kill_delay = 0.0
            world.start_execd(machine)
            for shepherd in machine.shepherds.values():
                shepherd.resume()
        for daemon in [node.master, *(machine.execd for machine in world.machines.values())]:
            daemon.defuse()
            daemon.resume()

    def _a_while(self):
        return self._random.choice((0.05, 2, 2, 20)) * self._random.random()

    def _for_a_while(self, who, kind, thing, attribute, value):
        before = getattr(thing, attribute)
        if not before:
            self._time.count(who, kind)
            setattr(thing, attribute, value)
            self._time.after(self._a_while(), setattr, thing, attribute, before)

    def _crash(self, daemon, kind, aftermath):
        def die():
            self._time.count(daemon.name, kind)
            daemon.die()
            aftermath()

        if daemon and self._random.random() < 0.3:
            die()
        elif daemon:
            daemon.crash_after(self._random.randint(1, 14), die)

    def _pause(self, process, who, kind):
        if process and not process.stopped:
            self._time.count(who, kind)
            process.stopped = True
            self._time.after(self._a_while(), process.resume)

    def _restart_execd(self, machine):
        self._time.after(self._a_while(), self._world.start_execd, machine)

    def _restart_master(self):
        self._time.after(self._a_while(), self._world.head_node.start)

    def _some_shepherd(self, machine):
        return self._random.choice([*machine.shepherds.values()] or [None])

    # On a host

    def crash_execd(self, machine):
        self._crash(machine.execd, "execd killed", lambda: self._restart_execd(machine))

    def pause_execd(self, machine):
        self._pause(machine.execd, machine.name, "execd stopped")

    def kill_launcher(self, machine):
        self._time.count(machine.name, "launcher killed")
        machine.launcher_stopped = False
        for shepherd in list(machine.shepherds.values()):
            if not shepherd.forked:
                shepherd.leave()

    def pause_launcher(self, machine):
        def resume():
            machine.launcher_stopped = False
            for shepherd in machine.shepherds.values():
                if not shepherd.forked:
                    shepherd.resume()

        self._time.count(machine.name, "launcher stopped")
        machine.launcher_stopped = True
        self._time.after(self._a_while(), resume)

    def kill_shepherd(self, machine):
        if shepherd := self._some_shepherd(machine):
            self._time.count(machine.name, "shepherd killed", shepherd.run, shepherd.task)
            self._world.referee.shepherd_killed(shepherd)
            shepherd.leave()

    def pause_shepherd(self, machine):
        self._pause(self._some_shepherd(machine), machine.name, "shepherd stopped")

    def delay_kills(self, machine):
        self._for_a_while(machine.name, "SIGKILL delayed", machine, "kill_delay", self._a_while())

    def fill_spool(self, machine):
        self._for_a_while(machine.name, "spool full", machine.spool, "full", True)

    def break_prolog(self, machine):
        if machine.has_prolog:
            self._for_a_while(machine.name, "prolog failing", machine, "prolog_fails", True)

    def reload_hooks(self, machine):
        hook = self._random.choice(("has_prolog", "has_prolog", "has_epilog"))
        setattr(machine, hook, not getattr(machine, hook))
        self._time.count(machine.name, "reload", hook, getattr(machine, hook))
        if machine.execd:
            machine.execd.post(machine.execd.reload)

    def damage_record(self, machine):
        if runs := list(machine.spool.folders):
            runs += [tree.run for tree in machine.container.trees() if tree.run in runs]
            run = self._random.choice(runs)
            self._time.count(machine.name, "run record damaged", run, self._damage(machine, run))
            if self._random.random() < 0.6:
                self.crash_execd(machine)

    def _damage(self, machine, run, rebooting=False):
        self._world.referee.record_damaged(run)
        folder = machine.spool.folders[run]
        part = self._random.choice(("folder", "allocation") * 2 + ("ending", "lease", "results"))
        if part == "folder":
            del machine.spool.folders[run]
            self._world.referee.folder_lost(run, machine)
            if not rebooting:
                self._world.referee.record_erased(run)
        elif part == "ending":
            folder.ending = folder.ending and DAMAGED
        elif part == "results":
            folder.results.update(dict.fromkeys(folder.results))
        else:
            setattr(folder, part, None)
        return part

    def lose_spool(self, machine):
        def lose():
            for run in [*machine.spool.folders, *machine.container.children()]:
                self._world.referee.record_damaged(run)
                self._world.referee.folder_lost(run, machine)
            machine.spool = Spool(machine, f"{machine.spool.id}+")
            self._world.referee.host_lost(machine.name, for_good=True)
            self._restart_execd(machine)

        self._crash(machine.execd, "spool lost", lose)

    def reboot(self, machine):
        def lose_power():
            machine.lose_power()
            self._world.referee.host_lost(machine.name, for_good=False)
            for run, folder in list(machine.spool.folders.items()):
                if self._random.random() < 0.4:  # only the mark is synced
                    self._time.note(machine.name, "lost", run, self._damage(machine, run, True))
                    if self._random.random() < 0.5:
                        folder.results.clear()
            self._restart_execd(machine)

        self._crash(machine.execd, "reboot", lose_power)

    # Between hosts

    def partition(self, machine, at_least=0):
        network = self._world.network

        def time_out():
            if machine.name in network.cut_off and machine.execd:
                network.cut(machine.execd.link.connection)

        if machine.name not in network.cut_off:
            self._time.count(machine.name, "partition")
            network.cut_off.add(machine.name)
            self._time.after(at_least + 2 * self._a_while(), network.cut_off.discard, machine.name)
            self._time.after(_HEARTBEAT_TIMEOUT, time_out)

    def reset_connection(self, machine):
        if machine.execd:
            self._time.count(machine.name, "connection reset")
            self._world.network.cut(machine.execd.link.connection)

    def declare_lost(self, machine):
        if self._random.random() < 0.5:
            self.partition(machine, at_least=LEASE + 4)
        self._time.count(machine.name, "host declared lost")
        self._world.users.ask(ADMIN, SetHostState(hosts=[machine.name], state="lost"))

    # On the master's host

    def crash_master(self, _):
        self._crash(self._world.head_node.master, "master killed", self._restart_master)

    def pause_master(self, _):
        self._pause(self._world.head_node.master, "master", "master stopped")

    def fill_database(self, _):
        self._for_a_while("master", "database full", self._world.head_node, "disk_full", True)

    def step_clock(self, _):
        self._time.count("master", "clock stepped")
        self._world.head_node.wall_clock_error += self._random.choice((-3600, 3600))

    def empty_database(self, _):
        node = self._world.head_node

        def put_right():
            if node.master and node.master.is_impostor:
                node.master.die()
            node.start()

        def start_on_it():
            node.start(on_empty_database=True)
            self._time.after(self._a_while(), put_right)

        self._crash(node.master, "empty database", start_on_it)

    def restore_database(self, _):
        """Takes a backup, and puts it back once every host has heard of a later run."""
        world, node = self._world, self._world.head_node
        if node.database.in_transaction or world.referee.restores:
            return
        if self._backup is None:
            self._time.note("master", "backup")
            self._backup = node.database.serialize()
            return
        database = open_database(self._backup)
        last_run = Store(database).cluster().last_run
        if all(machine.spool.mark > last_run for machine in world.machines.values()):
            self._time.count("master", "database restored")
            if node.master:
                node.master.die()
            node.database = database
            world.referee.database_replaced(database)
            self._restart_master()
            self._time.after(self._a_while(), world.users.carry_on_from_backup)


_KINDS = [
    Faults.crash_execd,
    Faults.pause_execd,
    Faults.kill_launcher,
    Faults.pause_launcher,
    Faults.kill_shepherd,
    Faults.pause_shepherd,
    Faults.delay_kills,
    Faults.fill_spool,
    Faults.break_prolog,
    Faults.reload_hooks,
    Faults.damage_record,
    Faults.lose_spool,
    Faults.reboot,
    Faults.partition,
    Faults.reset_connection,
    Faults.declare_lost,
    Faults.crash_master,
    Faults.pause_master,
    Faults.fill_database,
    Faults.step_clock,
    Faults.empty_database,
]
KINDS = {kind.__name__: kind for kind in [*_KINDS, Faults.restore_database]}
_FAVOURITES = [
    [],
    [Faults.crash_execd],
    [Faults.crash_execd, Faults.crash_master],
    [Faults.crash_execd, Faults.damage_record] * 2,
    [Faults.crash_execd, Faults.kill_shepherd, Faults.pause_shepherd],
    [Faults.crash_execd, Faults.reload_hooks],
    [Faults.partition, Faults.declare_lost],
]
