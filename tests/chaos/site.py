"""The cluster under test: its configuration, its daemons, and what it keeps on the machine."""

import itertools
import os
import shutil
import signal
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path

from nostray.cli.config_files import edited_text
from nostray.cli.up.cluster_dir import LocalPlan, write_cluster
from nostray.common.containment import choose_root
from nostray.common.containment.discovery import own_cgroups

from . import processes
from .network import Network, inside

COMMANDS = Path(sys.executable).parent
_SLOTS = 4
_CLEAN_UP_SECONDS = 30


class Site:
    def __init__(self, folder, hosts, backend):
        self.folder = folder
        self.hosts = [f"node{number}" for number in range(1, hosts + 1)]
        self.daemons = ["master", *self.hosts]
        self.network = Network(self.daemons)
        self.children = processes.Children()
        self.pids = {}  # of the daemons that are not known to be dead
        self.problems = []
        self._killed = set()
        self._serial = itertools.count()
        execd = {"report_interval": 1, "leftover_grace": 0.1, "sick_retry": 1}
        execd["scratch"] = str(folder / "tmp")  # and not a short link to it, which `up` would make
        shape = LocalPlan(dict.fromkeys(self.hosts, _SLOTS), choose_root(backend, None), {}, execd)
        node = write_cluster(folder, shape).nodes[0]
        self.backend = shape.containment.backend
        self._environment = {
            "PATH": f"{node.commands}:{COMMANDS}:/usr/bin:/bin",
            "SGE_ROOT": str(node.sge_root),
            "LANG": "C.UTF-8",
        }
        for daemon in self.daemons:
            self._move_to_its_address(daemon)

    def start(self, daemon):
        def ended(status):
            del self.pids[daemon]
            if status != -signal.SIGKILL or pid not in self._killed:
                self.problems.append(f"{daemon} ended by itself, with status {status}")
            self._killed.discard(pid)

        role = "master" if daemon == "master" else "execd"
        config = self.folder / f"{daemon}.toml"
        words = [*inside(daemon), COMMANDS / "nostray", role, "--config", config]
        log = self.folder / f"{daemon}.log"
        pid = self.pids[daemon] = self.children.spawn(words, self._environment, log, ended)

    def expect_death(self, pid):
        self._killed.add(pid)

    def command(self, host, words, done):
        """`done` gets the status and the output."""
        output = self.folder / f"command-{next(self._serial)}"

        def ended(status):
            text = output.read_text(errors="replace")
            output.unlink()
            if "Traceback" in text:
                self.problems.append(f"{words[0]} crashed: {text}")
            done(status, text)

        environment = {**self._environment, "NOSTRAY_SOCKET": str(self.folder / f"{host}.sock")}
        self.children.spawn([COMMANDS / words[0], *words[1:]], environment, output, ended)

    def remains(self):
        """All that an idle cluster must not have."""
        daemons = set(self.pids.values())
        found = [
            f"process {process.pid} ({process.command})"
            for process in processes.living()
            if process.pid not in daemons
            and not (process.parent in daemons and process.title == "nostray-launcher")
        ]
        found += [f"cgroup {path}" for path in run_cgroups(self.folder)]
        found += [f"scratch folder {path}" for path in self.folder.glob("tmp/*/*")]
        # /run is the sandbox's own. A pinned IPC namespace is a mount on a file in there.
        found += [f"shared memory {path}" for path in Path("/run").glob("nostray-*.shm/[0-9]*")]
        return found + [f"spool folder {path}" for path in self.folder.glob("node*/runs/*")]

    def _move_to_its_address(self, daemon):
        path, addresses = self.folder / f"{daemon}.toml", self.network.addresses
        settings = {"listen": f"tcp://{addresses[daemon]}:6444"}
        if daemon != "master":
            settings["master"] = f"tcp://{addresses['master']}:6444"
        path.write_text(edited_text(path, {}, settings))


def host_cgroups(folder):
    try:
        cluster = tomllib.loads((folder / "node1.toml").read_text())["cluster"]
    except (OSError, KeyError):
        return []
    roots = {Path(root) for root in own_cgroups().values()}
    return [path for root in sorted(roots) for path in root.glob(f"nostray-{cluster}-node*")]


def run_cgroups(folder):
    return [path for host in host_cgroups(folder) for path in host.glob("[0-9]*.*.*/")]


def remove_site(folder, keep_files):
    deadline = time.monotonic() + _CLEAN_UP_SECONDS
    while (os.getpid() == 1 and processes.kill_all()) | bool(hosts := host_cgroups(folder)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"cannot empty and remove {hosts}")
        for path in (path for host in hosts for path, _, _ in os.walk(host, topdown=False)):
            with suppress(OSError):
                if (state := Path(path, "freezer.state")).exists():
                    state.write_text("THAWED")  # on cgroup v1, SIGKILL waits for this
                os.rmdir(path)
        time.sleep(0.02)
    if not keep_files:
        shutil.rmtree(folder, ignore_errors=True)
