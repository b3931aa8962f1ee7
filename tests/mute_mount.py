"""A FUSE mount whose server takes requests and answers none, as a dead file server does.

Not even SIGKILL ends the wait for a request that the server has taken.
"""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support import IS_ROOT, require

_SERVER = """
import ctypes, os, signal, struct
signal.alarm(300)
os.mkdir("a mount")
fuse = os.open("/dev/fuse", os.O_RDWR)
options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % fuse
assert not ctypes.CDLL(None).mount(b"mute", b"a mount", b"fuse", ctypes.c_long(0), options)
unique = os.read(fuse, 1 << 20)[8:16]
os.write(fuse, struct.pack("Ii8sII56x", 80, 0, unique, 7, 31))
print(flush=True)
while os.read(fuse, 1 << 20): open("asked", "w").close()
"""


@contextmanager
def mute_mount(folder):
    """Yields the words that run a command in `folder`, in the one namespace that has `a mount`.

    The file `asked` appears there with the first request. All waits end with the block.
    """
    require(IS_ROOT and os.path.exists("/dev/fuse"), "needs root and FUSE")
    command = ["unshare", "--mount", sys.executable, "-c", _SERVER]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline()
            yield ["nsenter", f"--target={server.pid}", "--mount", "--wd"]
        finally:
            server.kill()
