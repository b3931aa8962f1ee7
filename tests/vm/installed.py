"""The cluster that `nostray setup` makes of this VM, and ways to look at it from outside."""

import pwd
import subprocess
import tempfile
from pathlib import Path

from nostray.cli.client import Client
from nostray.common.protocol import user_master
from tests.support import COMMANDS, wait_until

NOSTRAY = str(COMMANDS / "nostray")
TIMEOUT = 120  # the VM is slow
EXECD, HOLDER, MASTER = (f"nostray-{name}.service" for name in ("execd", "jobs", "master"))
CGROUPS = Path("/sys/fs/cgroup")


def run(*words, check=True, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not (check and done.returncode), f"{words}: {done.stdout}{done.stderr}"
    return done


def shown(unit, name):
    return run("systemctl", "show", "--value", f"--property={name}", unit).stdout.strip()


def journal(*units):
    run("journalctl", "--sync")
    return run("journalctl", "--output=cat", *(f"--unit={unit}" for unit in units)).stdout


def cgroups_of(pid):
    rows = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in rows}


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def ask(request, expected):
    client = Client()
    try:
        return client.wait_for(request, expected)
    finally:
        client.close()


def wait_for_host(name):
    def is_up():
        hosts = ask(user_master.DescribeCluster(), user_master.Cluster).hosts
        return any(row.host == name and row.state == "up" for row in hosts)

    wait_until(is_up, f"{name} to take work", TIMEOUT)


class Job:
    """Runs `script`, and then whatever `finish` gives it. It is submitted as a user would."""

    def __init__(self, *options, script=""):
        self.folder = Path(tempfile.mkdtemp(prefix="job-"))
        self.folder.chmod(0o777)
        body = f"{script}\necho $$ >pid.new; mv pid.new pid\n"
        body += "for _ in {1..900}; do [ -e last ] && . ./last; sleep 1; done\n"
        (self.folder / "job.sh").write_text(body)
        submit = " ".join(["qsub -terse -cwd -S /bin/bash -j y -o out", *options, "job.sh"])
        self.id = int(self.as_owner(submit).stdout)
        wait_until((self.folder / "pid").exists, "the job to start", TIMEOUT)
        self.pid = int((self.folder / "pid").read_text())

    def as_owner(self, line):
        """In a login shell, with the variables that an environment module might set."""
        user = pwd.getpwnam("alice")
        environment = {"HOME": user.pw_dir, "PYTHONHOME": "/nowhere", "PYTHONPATH": "/nowhere"}
        identity = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        return run("/bin/bash", "-lc", line, cwd=self.folder, env=environment, **identity)

    @property
    def output(self):
        return (self.folder / "out").read_text()

    def finish(self, line):
        (self.folder / "last.new").write_text(line)
        (self.folder / "last.new").rename(self.folder / "last")

    def wait_until_dead(self):
        wait_until(lambda: not Path(f"/proc/{self.pid}").exists(), "the job to end", TIMEOUT)

    def result(self):
        def records():
            return ask(user_master.ReadAccounting(job=str(self.id)), user_master.Accounting).records

        (record,) = wait_until(records, "the job's record", TIMEOUT)
        return record.result
