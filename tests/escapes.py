"""Programs that try to outlive their job, and a way to see survivors that asks nostray nothing.

    witness = Witness(public_tmp)
    argv = witness.command("setsid")     # run this as the job; `stay=False` makes it exit 0
    witness.wait_until_escaped()
    ...end the job...
    assert not witness.has_survivors()

Each program holds a shared lock on the witness's file, which all its processes inherit. Each
expires by itself, and ends sooner once the witness's folder is removed or `release` is called.
"""

import fcntl
import sys
import tempfile
from pathlib import Path

from tests.support import wait_until

LIFETIME = 120

_PROLOGUE = f"""\
import ctypes, fcntl, os, signal, sys, threading, time

folder, stay = sys.argv[1], sys.argv[2] == "stay"
lock = os.open(folder + "/lock", os.O_RDONLY)
fcntl.flock(lock, fcntl.LOCK_SH)
os.set_inheritable(lock, True)
deadline = time.monotonic() + {LIFETIME}
escaped, announcer = os.pipe()

def wanted():
    return time.monotonic() < deadline and os.path.exists(folder + "/lock")

def linger():
    while wanted():
        time.sleep(0.2)
    os._exit(0)

def announce():
    os.write(announcer, b".")
"""

_EPILOGUE = """
if os.fork() == 0:
    escape()
os.read(escaped, 1)
open(folder + "/escaped-%d" % os.getpid(), "w").close()
if stay:
    linger()
"""

ESCAPES = {
    "background": """
def escape():
    announce()
    linger()
""",
    "setsid": """
def escape():
    os.setsid()
    announce()
    linger()
""",
    "double-fork": f"""
def escape():
    os.setsid()
    if os.fork():
        os._exit(0)
    os.dup2(announcer, 1)
    loop = 'echo; n=0; while [ -e "$0" ] && [ $((n += 1)) -le {LIFETIME} ]; do /bin/sleep 1; done'
    os.execve("/bin/sh", ["sh", "-c", loop, folder + "/lock"], {{}})
""",
    "ignore-term": """
def escape():
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    announce()
    linger()
""",
    "stopped": """
def escape():
    os.setsid()
    sleeper = os.fork()
    if sleeper == 0:
        os.kill(os.getpid(), signal.SIGSTOP)
        linger()
    os.waitpid(sleeper, os.WUNTRACED)
    announce()
    while wanted():
        time.sleep(0.2)
    os.kill(sleeper, signal.SIGKILL)
    os._exit(0)
""",
    "fork-chain": """
def escape():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    announce()
    while wanted() and os.fork() == 0:
        os.setsid()
    os._exit(0)
""",
    "thread": """
def escape():
    def outlive_main_thread():
        while open("/proc/self/stat").read().rpartition(") ")[2][0] != "Z":
            time.sleep(0.001)
        announce()
        linger()

    os.setsid()
    threading.Thread(target=outlive_main_thread).start()
    ctypes.CDLL(None).pthread_exit(None)
""",
}


class Witness:
    """Make it in a folder that the job's user can read. It can serve several programs at once."""

    def __init__(self, parent):
        self.folder = Path(tempfile.mkdtemp(prefix="witness-", dir=parent))
        self.folder.chmod(0o777)
        self.lock = self.folder / "lock"
        self.lock.touch()
        self.lock.chmod(0o644)

    def command(self, escape, stay=True):
        """Its words need no quoting, so they can be joined into a shell line."""
        program = self.folder / f"{escape}.py"
        if not program.exists():
            program.write_text(_PROLOGUE + ESCAPES[escape] + _EPILOGUE)
            program.chmod(0o644)
        return [sys.executable, "-IS", str(program), str(self.folder), "stay" if stay else "exit"]

    def escaped_pids(self):
        """The first process of each program whose escape is complete."""
        return [int(path.name.partition("-")[2]) for path in self.folder.glob("escaped-*")]

    def wait_until_escaped(self, count=1):
        wait_until(lambda: len(self.escaped_pids()) >= count, f"{count} program(s) to escape")

    def has_survivors(self):
        with self.lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def release(self):
        """Tell any survivors to end by themselves."""
        self.lock.unlink()
