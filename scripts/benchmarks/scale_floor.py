"""The floor under a DRMAA submission: the same hops and the same sync, with no work between.

Bytes pass over two Unix sockets and a CURVE link, through three Python processes, into one row.
"""

import multiprocessing
import socket
import sqlite3
import tempfile
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import zmq

from nostray.master.db.store import Store

_REQUEST = bytes(450)  # as large as the Submit of scale_submit.c
_TIMEOUT_SECONDS = 60  # after which a stage that nobody feeds ends by itself


class Floor(NamedTuple):
    rate: float
    rows: int


def measure(requests: int) -> Floor:
    processes = multiprocessing.get_context("spawn")
    (caller, helper_in), (helper_out, execd_in) = socket.socketpair(), socket.socketpair()
    master_out, execd_told = processes.Pipe()
    with tempfile.TemporaryDirectory() as folder, caller:
        database = Path(folder, "floor.db")
        stages = [
            processes.Process(target=_helper, args=(helper_in, helper_out)),
            processes.Process(target=_execd, args=(execd_in, execd_told)),
            processes.Process(target=_master, args=(database, master_out)),
        ]
        for stage in stages:
            stage.start()
        for end in (helper_in, helper_out, execd_in, master_out, execd_told):
            end.close()
        try:
            _call(caller, 1)  # waits for the stages to start
            began = time.monotonic()
            _call(caller, requests)
            seconds = time.monotonic() - began
        finally:
            for stage in stages:
                stage.kill()
                stage.join()
        with closing(sqlite3.connect(database)) as db:
            (rows,) = db.execute("SELECT count(*) - 1 FROM requests").fetchone()
    return Floor(requests / seconds, rows)


def _call(helper: socket.socket, times: int) -> None:
    for _ in range(times):
        helper.sendall(_REQUEST)
        assert helper.recv(4096), "a stage has failed"


def _helper(caller: socket.socket, execd: socket.socket) -> None:
    while request := caller.recv(4096):
        execd.sendall(request)
        if not (answer := execd.recv(4096)):
            return
        caller.sendall(answer)


def _execd(helper: socket.socket, master: Connection) -> None:
    link, _ = _link(zmq.DEALER)
    address, link.curve_serverkey = master.recv()
    link.connect(address)
    while request := helper.recv(4096):
        link.send(request)
        helper.sendall(link.recv())


def _master(database: Path, execd: Connection) -> None:
    db = Store.open(database).db
    db.execute("CREATE TABLE requests (request BLOB)")
    link, key = _link(zmq.ROUTER)
    link.curve_server = True
    link.bind("tcp://127.0.0.1:*")
    execd.send((link.last_endpoint, key))
    while True:
        route, request = link.recv(), link.recv()
        db.execute("INSERT INTO requests VALUES (?)", (request,))
        db.commit()
        link.send(route, zmq.SNDMORE)
        link.send(b"stored")


def _link(kind: int) -> tuple[zmq.Socket[bytes], bytes]:
    link = zmq.Context.instance().socket(kind)
    public, link.curve_secretkey = zmq.curve_keypair()
    link.curve_publickey = public
    link.rcvtimeo, link.linger = _TIMEOUT_SECONDS * 1000, 0
    return link, public
