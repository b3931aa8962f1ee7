"""A real `nostray up` for tests, with the means to crash and restart its daemons."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from nostray.cli.client import Client
from nostray.common.config import load_settings
from nostray.common.daemon.locks import open_daemon
from nostray.common.protocol import user_master
from nostray.execd.config import ExecdSettings
from nostray.execd.host.paths import HostPaths
from tests.support import COMMANDS, wait_until


class Cluster:
    """Commands run in `work`, a folder that every user can write to."""

    def __init__(
        self, hosts=3, slots=4, backend="auto", settings=(), user=None, installed=COMMANDS
    ):
        """`installed` is the folder of the `nostray` to run."""
        self.root = Path(tempfile.mkdtemp(prefix="nostray-test-"))
        self.dir = self.root / "cluster"
        self.work = self.root / "work"
        self.work.mkdir()
        for folder in (self.root, self.work):
            folder.chmod(0o1777)
        self.hosts = [f"node{number}" for number in range(1, hosts + 1)]
        self._children = []
        self._user = user
        self._is_of_this_release = installed == COMMANDS
        options = [f"--hosts={hosts}", f"--slots={slots}", f"--backend={backend}"]
        if not user and (cgroup := os.environ.get("NOSTRAY_TEST_CGROUP")):
            options.append(f"--cgroup={cgroup}")
        if self._is_of_this_release:  # 0.1.0 has no such setting
            options.append('--set=execd.sendmail="/absent/sendmail"')  # no test sends real mail
        options += [f"--set={setting}" for setting in settings]
        # The cluster lasts as long as cat, which ends when this process does.
        self._up = subprocess.Popen(
            [
                installed / "nostray",
                "up",
                *options,
                "--dir",
                self.dir,
                "--",
                "sh",
                "-c",
                "echo; cat",
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            **_as_user(user),
        )
        assert self._up.stdout.readline(), "nostray up failed"
        self.paths_by_host = {host: HostPaths(self.settings(host)) for host in self.hosts}
        node = self.settings("node1")
        self.env = {
            "PATH": f"{node.commands}:{installed}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.work),
            "SGE_ROOT": str(node.sge_root),
            "SGE_CELL": "default",
            "NOSTRAY_DIR": str(self.dir),
            "LANG": "C.UTF-8",
        }

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            self._up.stdin.close()
            status = self._up.wait(90)
            self._up.stdout.close()
            logs = {path.name: path.read_text(errors="replace") for path in self.dir.glob("*.log")}
            for name, text in logs.items():
                print(f"--- {name}\n{text[-6000:]}")
            if kind is None:
                assert status == 0
                assert not [name for name, text in logs.items() if "Traceback" in text]
                assert not [
                    host
                    for host, host_paths in self.paths_by_host.items()
                    if host_paths.container.exists()
                ]
                assert not [
                    host
                    for host, host_paths in self.paths_by_host.items()
                    if host_paths.sockets.find()
                ]
        finally:
            for child in self._children:
                child.kill()
                child.wait()
            if not self._is_of_this_release:  # its `up` does not know what a later execd mounts
                for host_paths in self.paths_by_host.values():
                    host_paths.boundary.shm.remove_from_host()
            shutil.rmtree(self.root)

    def settings(self, host):
        return load_settings(ExecdSettings, self.dir / f"{host}.toml")

    def start(self, *words, host="node1", user=None, env=None, **options):
        """A command in the background; it is killed with the cluster at the latest."""
        environment = {**self.env, "NOSTRAY_SOCKET": str(self.dir / f"{host}.sock"), **(env or {})}
        options.setdefault("cwd", self.work)
        options.setdefault("stdin", subprocess.DEVNULL)
        child = subprocess.Popen(
            [str(word) for word in words],
            env=environment,
            **_as_user(user or self._user),
            **options,
        )
        self._children = [*(each for each in self._children if each.poll() is None), child]
        return child

    def run(self, *words, input=None, check=True, text=True, timeout=90, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = self.start(*words, text=text, **pipes, **options)
        out, err = child.communicate(input, timeout)
        assert ("Traceback" if text else b"Traceback") not in err, err
        if check:
            assert child.returncode == 0, f"{shlex.join(map(str, words))}: {out!r} {err!r}"
        return subprocess.CompletedProcess(child.args, child.returncode, out, err)

    def submit(self, script, *options, **how):
        """Returns the job's id. Its output goes to `output(job)`."""
        defaults = ("-terse", "-cwd", "-j", "y", "-o", "$JOB_ID.out", "-S", "/bin/bash")
        answer = self.run("qsub", *defaults, *options, input=script, **how)
        return int(answer.stdout.split(".")[0])

    def output(self, job):
        path = self.work / f"{job}.out"
        return path.read_text() if path.exists() else ""

    def wait_for_output(self, job, text, count=1):
        wait_until(lambda: self.output(job).count(text) >= count, f"{text!r} from job {job}")

    def ask(self, request, expected, host="node1"):
        with closing(Client(str(self.dir / f"{host}.sock"))) as client:
            return client.ask(request, expected)

    def rows(self, *jobs, host="node1"):
        return self.ask(
            user_master.ListJobs(users=["*"], jobs=list(jobs)), user_master.JobList, host
        ).rows

    def state(self, job):
        return next((row.state for row in self.rows(job)), None)

    def wait_until_gone(self, job, timeout=30):
        """Returns the job's accounting records."""
        wait_until(lambda: not self.rows(job), f"job {job} to leave qstat", timeout)
        return self.records(job)

    def records(self, job):
        with closing(Client(str(self.dir / "node1.sock"))) as client:
            pages = client.pages(user_master.ReadAccounting(job=str(job)), user_master.Accounting)
            return [record for page in pages for record in page.records]

    def result(self, job, timeout=30):
        """Waits for a job that runs once."""
        (record,) = self.wait_until_gone(job, timeout)
        return record.result

    def host_state(self, host):
        rows = self.ask(user_master.DescribeCluster(), user_master.Cluster).hosts
        return next(row for row in rows if row.host == host)

    def log(self, daemon):
        return (self.dir / f"{daemon}.log").read_text(errors="replace")

    def pid(self, daemon):
        return int((self.dir / f"{daemon}.pid").read_text())

    def signal(self, daemon, number):
        pidfd = open_daemon(self.dir / f"{daemon}.pid")
        assert pidfd is not None, f"{daemon} is not running"
        signal.pidfd_send_signal(pidfd, number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            exited = select.poll()
            exited.register(pidfd)
            assert exited.poll(30_000)
        os.close(pidfd)

    def kill(self, daemon):
        self.signal(daemon, signal.SIGKILL)

    def revive(self, daemon, *prefix, **options):
        role = "master" if daemon == "master" else "execd"
        with (self.dir / f"{daemon}.log").open("ab") as log:
            config = self.dir / f"{daemon}.toml"
            child = self.start(
                *prefix, "nostray", role, "--config", config, stdout=log, stderr=log, **options
            )

        def started():
            assert child.poll() is None, self.log(daemon)[-2000:]
            return self.pid(daemon) == child.pid

        wait_until(started, f"{daemon} to start")

    def restart(self, daemon):
        self.kill(daemon)
        self.revive(daemon)

    def leftovers(self, job):
        """The job's cgroups, shepherds and scratch folders, on every host."""
        found = []
        for host_paths in self.paths_by_host.values():
            names = [*host_paths.container.children(), *host_paths.boundary.runs()]
            names += [control.run for control in host_paths.sockets.find()]
            found += [name for name in names if name.startswith(f"{job}.")]
        return found


def _as_user(user):
    if user is None:
        return {}
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
