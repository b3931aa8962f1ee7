"""One user sends the largest requests that the limits allow, while another deletes jobs."""

import multiprocessing
import os
import pwd
import random
import statistics
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized

from nostray.cli.client import Client, RequestError
from nostray.common.ids import random_name
from nostray.common.protocol.user_master import Action, Control, Selector, Submit, Submitted
from nostray.common.records import Record
from tests.cluster import Cluster
from tests.master import largest
from tests.support import wait_until

from .scale_support import MIB, Row, master_status, one_host

_GREEDY, _OTHER = "daemon", "nobody"
_IDLE_PROBES = 10


@dataclass
class Figures:
    idle: list[float]
    meanwhile: list[float]
    requests: int
    longest_pause: float
    rss: int


def measure(jobs: int, senders: int) -> Figures:
    """Each sender is a process that sends every request once, in an order of its own."""
    forking = multiprocessing.get_context("fork")
    with one_host(1) as cluster:
        path = cluster.settings("node1").socket
        scene = forking.Process(target=_set_scene, args=(path, jobs), daemon=True)
        scene.start()
        scene.join()
        idle = [_time_deletion(cluster) for _ in range(_IDLE_PROBES)]
        sent = forking.Value("i", 0)
        greedy = [
            forking.Process(target=_send_all, args=(path, seed, sent), daemon=True)
            for seed in range(senders)
        ]
        for process in greedy:
            process.start()
        wait_until(lambda: sent.value, "the first request", 120)
        meanwhile = []
        while any(process.is_alive() for process in greedy):
            meanwhile.append(_time_deletion(cluster))
        assert not any(process.exitcode for process in (scene, *greedy))
        status = master_status(cluster)
        return Figures(idle, meanwhile, sent.value, status.longest_pause, status.rss)


def rows(jobs: int, senders: int) -> list[Row]:
    case = "Another user's `qdel`, among the largest requests"
    if os.geteuid():
        return [Row(case, "not measured: it needs root, to be two users")]
    got = measure(jobs, senders)
    idle, worst = statistics.median(got.idle) * 1000, max(got.meanwhile) * 1000
    return [
        Row(
            f"{case} ({got.requests} from {senders} programs)",
            f"{worst:.0f} ms at worst of {len(got.meanwhile)}; {idle:.0f} ms idle",
            "+250 ms",
            worst <= idle + 250,
        ),
        Row(
            "The master meanwhile",
            f"longest pause {got.longest_pause * 1000:.0f} ms; RSS {got.rss / MIB:.0f} MiB",
        ),
    ]


def _time_deletion(cluster: Cluster) -> float:
    user = pwd.getpwnam(_OTHER)
    job = cluster.submit("true", "-h", user=user)
    began = time.monotonic()
    cluster.run("qdel", job, user=user)
    return time.monotonic() - began


def _as_greedy_user(path: str) -> closing[Client]:
    os.setuid(pwd.getpwnam(_GREEDY).pw_uid)
    os.nice(19)  # it stands for a program on another host, and must not take `qdel`'s core
    return closing(Client(path))


def _set_scene(path: str, jobs: int) -> None:
    with _as_greedy_user(path) as client:
        for request in largest.scene(jobs):
            is_follower = isinstance(request, Submit) and not request.spec.hold
            held = request.replace(spec=request.spec.replace(hold=True)) if is_follower else request
            client.ask(held, Record)


def _send_all(path: str, seed: int, sent: "Synchronized[int]") -> None:
    with _as_greedy_user(path) as client:
        for _, request in largest.requests(random.Random(seed)):
            with suppress(RequestError):
                if isinstance(answer := client.ask(request, Record), Submitted):
                    job = [Selector(job=str(answer.job))]
                    client.control(Control(action=Action.DELETE, selectors=job, id=random_name()))
            client.close()  # execd hangs up after some refusals
            with sent.get_lock():
                sent.value += 1
