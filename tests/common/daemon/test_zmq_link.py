"""A daemon whose loop has stalled outlives a peer that floods it and then dies."""

import subprocess
import sys

STALLED_LISTENER = """
import os, time, zmq
from nostray.common.daemon import zmq_link
from nostray.common.daemon.keys import KeyPair
from nostray.common.daemon.loop import Loop
from nostray.common.protocol.master_execd import CancelRequest

zmq_link._HEARTBEAT_MS = 50
keys = KeyPair(zmq.curve_keypair()[1].decode())
reader, writer = os.pipe()
if (peer := os.fork()) == 0:
    loop = Loop()

    def flood(state):
        for number in range(1300):
            dialer.send([CancelRequest(id=number)])
            time.sleep(0.0003)
        time.sleep(0.3)
        os._exit(0)

    loop.call_later(20, loop.stop)
    address = os.read(reader, 100).decode()
    dialer = zmq_link.Dialer(loop, zmq.Context(), address, keys, keys.public, print, flood)
    loop.run(lambda: None)
    os._exit(1)

def stall(route, key, records):
    if not received:
        os.waitpid(peer, 0)
        time.sleep(0.5)  # for some heartbeats to meet the dead connection
        loop.call_later(0.5, loop.stop)
    received.extend(records)

loop, received = Loop(), []
listener = zmq_link.Listener(loop, zmq.Context(), "tcp://127.0.0.1:*", keys, bool, stall)
os.write(writer, listener.address.encode())
loop.call_later(20, loop.stop)
loop.run(lambda: None)
print(len(received) > 0, flush=True)
os._exit(0)
"""


def test_a_full_queue_and_a_dead_peer_do_not_abort_the_process():
    done = subprocess.run([sys.executable, "-c", STALLED_LISTENER], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
