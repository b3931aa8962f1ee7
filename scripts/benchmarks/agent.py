"""Measures one system from inside it: `agent.py SYSTEM USER FOLDER`, driven by compare.py.

Each line of input names a method and its arguments, and is answered with one number.
"""

import json
import os
import pwd
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from nostray.cli.client import Client
from nostray.common.containment import choose_root, open_container
from nostray.common.ids import random_name
from nostray.common.protocol import user_master
from nostray.common.protocol.jobs import JobSpec

QUIET = ["-o", "/dev/null", "-j", "y"]
PROGRAM = ["-b", "y", "-shell", "n"]
IDLE_SECONDS = 30
# Every process holds the FIFO open, so its end of file comes when the last of them is gone.
TREE = """#!/bin/sh
exec 3>alive
n=1; while [ $((n += 1)) -le {count} ]; do sleep 600 & done
echo $$ >&3; exec sleep 600
"""
PARALLEL_TREE = """#!/bin/sh
exec 3>alive
while read -r host slots _; do for _ in $(seq $slots); do
    qrsh -inherit -nostdin $host 'exec 3>alive; echo >&3; exec sleep 600' {for_qrsh} &
done; done <$PE_HOSTFILE
echo $$ >master.pid; echo >&3; wait
"""
# Runs inside a job, and times a command there each time that it is asked.
STEPPER = """#!/bin/sh
exec {python} -c '
import subprocess, sys, time
with open("ask") as questions, open("answer", "w") as answers:
    for _ in questions:
        began = time.perf_counter()
        subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL, check=True)
        print(time.perf_counter() - began, file=answers, flush=True)
' {command}
"""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def wait_until(condition: Callable[[], object], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 900
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(pause)


def run(*words: object) -> str:
    done = subprocess.run(
        list(map(str, words)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return done.stdout


def script(text: str) -> str:
    Path("job.sh").write_text(text)
    return "job.sh"


def time_until_empty(start: Callable[[], object], lines: int, end: Callable[[], object]) -> float:
    start()
    with open("alive") as alive:
        for _ in range(lines):
            alive.readline()
        time.sleep(0.2)  # lets the processes finish starting, which is not what is measured
        return 1000 * seconds(lambda: (end(), alive.read()))


class Engine:
    """What Grid Engine, Slurm and nostray are all asked; they differ in their command lines."""

    supervisor = ""
    step_command = ""
    _stepper = None

    def warm_up(self) -> float:
        return self.interactive()

    def step(self) -> float:
        if not self._stepper:
            text = STEPPER.format(python=sys.executable, command=self.step_command)
            self.submit(script(text), slots=2)
            self._stepper = open("ask", "w"), open("answer")  # noqa: SIM115
        print(file=self._stepper[0], flush=True)
        return 1000 * float(self._stepper[1].readline())

    def kill(self, count: int, end: Callable[[str], object] | None = None) -> float:
        job = self.submit(script(TREE.format(count=count)))
        took = time_until_empty(lambda: None, 1, lambda: (end or self.cancel)(job))
        wait_until(self.is_empty)
        return took

    @contextmanager
    def sleeping(self, count: int) -> Iterator[None]:
        Path("started").write_text("")
        job = self.submit(script("#!/bin/sh\necho >>started; exec sleep 900\n"), tasks=count)
        wait_until(lambda: Path("started").stat().st_size >= count)
        yield
        self.cancel(job)
        wait_until(self.is_empty)

    def memory(self, count: int) -> float:
        with self.sleeping(count), as_root():
            supervisors = [
                process.parent()
                for process in psutil.process_iter(["cwd"])
                if process.info["cwd"] == os.getcwd() and process.cmdline() == ["sleep", "900"]
            ]
            assert all(self.supervisor in each.cmdline()[0] for each in supervisors)
            return (
                sum(each.memory_full_info().pss for each in supervisors) / len(supervisors) / 1024
            )


class GridEngine(Engine):
    supervisor = "shepherd"
    step_command = "qrsh -inherit $HOSTNAME true"

    def submit(self, file: str, slots: int = 1, tasks: int = 0) -> str:
        shape = ["-t", f"1-{tasks}"] if tasks else ["-pe", "mpi", slots] if slots > 1 else []
        return run("qsub", "-terse", "-cwd", "-V", *QUIET, *shape, file).split(".")[0].strip()

    def cancel(self, job: str) -> None:
        run("qdel", job)

    def is_empty(self) -> bool:
        return not run("qstat")

    def throughput(self, tasks: int) -> float:
        words = ["qsub", "-sync", "y", "-cwd", "-t", f"1-{tasks}", *QUIET, *PROGRAM, "/bin/true"]
        return tasks / seconds(lambda: run(*words))

    def interactive(self) -> float:
        return 1000 * seconds(lambda: run("qrsh", "-cwd", "-now", "n", "true"))

    def synchronous(self) -> float:
        return 1000 * seconds(
            lambda: run("qsub", "-sync", "y", "-cwd", *QUIET, *PROGRAM, "/bin/true")
        )


class Slurm(Engine):
    supervisor = "slurmstepd"
    step_command = "srun -n1 true"

    def submit(self, file: str, slots: int = 1, tasks: int = 0) -> str:
        shape = f"--array=1-{tasks}" if tasks else f"--ntasks={slots}"
        return run("sbatch", "--parsable", "-o", "/dev/null", shape, file).strip()

    def cancel(self, job: str) -> None:
        run("scancel", job)

    def is_empty(self) -> bool:
        return not run("squeue", "--noheader")

    def throughput(self, tasks: int) -> float:
        file = script("#!/bin/true\n")  # `sbatch --wait` would round up to whole seconds
        return tasks / seconds(
            lambda: (self.submit(file, tasks=tasks), wait_until(self.is_empty, 0.2))
        )

    def interactive(self) -> float:
        return 1000 * seconds(lambda: run("srun", "true"))

    def synchronous(self) -> float:
        return 1000 * seconds(
            lambda: run("sbatch", "--wait", "-o", "/dev/null", script("#!/bin/true\n"))
        )


class Nostray(GridEngine):
    def kill_by_request(self, count: int) -> float:
        client = Client()
        client.ask(user_master.ListJobs(), user_master.JobList)

        def delete(job: str) -> None:
            request = user_master.Control(
                action="delete", selectors=[user_master.Selector(job=job)]
            )
            client.ask(request, user_master.Controlled)

        return self.kill(count, delete)

    def parallel_kill(self, tasks: int, with_qrsh: bool = False) -> float:
        text = PARALLEL_TREE.format(for_qrsh="" if with_qrsh else "3>&-")
        took = time_until_empty(
            lambda: self.submit(script(text), slots=tasks),
            tasks + 1,
            lambda: os.kill(int(Path("master.pid").read_text()), signal.SIGKILL),
        )
        wait_until(self.is_empty)
        return took

    def command(self, name: str) -> float:
        words = {
            "python": [sys.executable, "-I", "-c", ""],
            "qstat": ["qstat"],
            "qsub": ["qsub", "-h", "-N", "held", "-b", "y", "true"],
            "qdel": ["qdel", "held"],
        }[name]
        return 1000 * seconds(lambda: run(*words))

    def idle(self, count: int) -> float:
        execd = psutil.Process(int(Path(os.environ["NOSTRAY_DIR"], "node1.pid").read_text()))
        with self.sleeping(count):
            before = sum(execd.cpu_times()[:2])
            time.sleep(IDLE_SECONDS)
            return 100 * (sum(execd.cpu_times()[:2]) - before) / IDLE_SECONDS

    def beside_running(self, tasks: int, count: int) -> float:
        with self.sleeping(count):
            return self.throughput(tasks)

    def beside_waiting(self, tasks: int, count: int) -> float:
        """Separate jobs that are ready to run, and lose only by their lower priority."""
        client = Client()
        spec = JobSpec(name="waiting", words=[b"true"], priority=-100, stdout={"": b"/dev/null"})
        spec = spec.replace(join_streams=True, session="waiting", hold=True, use_shell=False)
        listed = sum(
            len(page.rows) for page in client.pages(user_master.ListJobs(), user_master.JobList)
        )
        for _ in range(count - listed):
            client.ask(user_master.Submit(token=random_name(), spec=spec), user_master.Submitted)
        gate = self.submit(script("#!/bin/sh\nexec sleep 900\n"), slots=int(os.environ["SLOTS"]))
        client.ask(user_master.Control(action="release", session="waiting"), user_master.Controlled)
        words = ["qsub", "-sync", "y", "-cwd", "-t", f"1-{tasks}", *QUIET, *PROGRAM, "/bin/true"]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as qsub:
            qsub.stdout.readline()
            rate = tasks / seconds(lambda: (self.cancel(gate), qsub.stdout.read()))
        client.ask(user_master.Control(action="hold", session="waiting"), user_master.Controlled)
        return rate


class HyperQueue:
    def warm_up(self) -> float:
        from hyperqueue.cluster import LocalCluster, WorkerConfig

        self._cluster = LocalCluster(os.getcwd(), WorkerConfig(cores=int(os.environ["SLOTS"])))
        self._client = self._cluster.client()
        return self.throughput(10)

    def throughput(self, tasks: int) -> float:
        from hyperqueue import Job

        job = Job()
        for _ in range(tasks):
            job.program(["/bin/true"], stdout=None, stderr=None)

        def finish() -> None:
            submitted = self._client.submit(job)
            wait_until(lambda: self._has_ended(submitted), 0.01)

        return tasks / seconds(finish)

    def _has_ended(self, submitted: object) -> bool:
        """Only a finished job can be forgotten. `wait_for_jobs` polls in whole seconds."""
        try:
            self._client.forget(submitted)
        except Exception:
            return False
        return True


class Floor:
    def warm_up(self) -> float:
        return self.throughput(10)

    def throughput(self, tasks: int) -> float:
        def spawn_all() -> None:
            for number in range(tasks + (slots := int(os.environ["SLOTS"]))):
                if number >= slots and number - slots < tasks:
                    os.wait()
                if number < tasks:
                    os.posix_spawn("/bin/true", ["true"], {})

        return tasks / seconds(spawn_all)

    def kill(self, count: int) -> float:
        with as_root():
            container = open_container(choose_root("cgroup2")).child(f"nostray-bench-{os.getpid()}")
            container.create()
            tree = subprocess.Popen(
                ["sh", script(TREE.format(count=count))],
                preexec_fn=container.join,
            )
            try:
                return time_until_empty(lambda: None, 1, container.kill)
            finally:
                container.kill()
                tree.wait()
                wait_until(container.remove)


def become(user: pwd.struct_passwd) -> None:
    """Root stays as the saved id, for `as_root`; exec drops it from every command."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
        os.setresuid(user.pw_uid, user.pw_uid, 0)
    os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)


@contextmanager
def as_root() -> Iterator[None]:
    real, effective, saved = os.getresuid()
    os.setresuid(saved, saved, saved)
    try:
        yield
    finally:
        os.setresuid(real, effective, saved)


def main() -> None:
    kind, user, folder = sys.argv[1:]
    systems = {
        "nostray": Nostray,
        "gridengine": GridEngine,
        "slurm": Slurm,
        "hyperqueue": HyperQueue,
        "floor": Floor,
    }
    system = systems[kind]()
    os.chdir(folder)
    become(pwd.getpwnam(user))
    for name in ("alive", "ask", "answer"):
        os.mkfifo(name)
    answers = open(os.dup(1), "w")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # HyperQueue logs there
    for line in sys.stdin:
        measure, arguments = json.loads(line)
        print(json.dumps(getattr(system, measure)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
