"""`nostray usage` over a long history, and over one ten times its size."""

import json
import sqlite3
import time
from contextlib import closing

from nostray.common.records import encode

from .scale_support import MIB, Row, master_status, one_host

_USERS = 60
_LONGEST_PAUSE = 0.25


def measure(count: int) -> tuple[float, float, int]:
    """Seconds, and the master's longest pause and RSS. Each record copies a real one's curve."""
    with one_host(1) as cluster:
        job = cluster.submit("sleep 12", "-l", "h_rt=600,mem_free=64M")
        cluster.wait_until_gone(job, timeout=90)
        (record,) = cluster.records(job)
        owners = [record.owner.replace(name=f"user{number}") for number in range(_USERS)]
        rows = [(record.ended_at, it.name, encode(record.replace(owner=it))) for it in owners]
        cluster.kill("master")
        with closing(sqlite3.connect(cluster.dir / "master.db")) as db, db:
            db.executemany(
                "INSERT INTO accounting VALUES (NULL, ?, 1, 0, 'job', ?, ?)",
                (rows[number % _USERS] for number in range(count - 1)),
            )
        cluster.revive("master")
        began = time.monotonic()
        answer = cluster.run("nostray", "usage", "--by", "user,month", "--json", timeout=3600)
        seconds, status = time.monotonic() - began, master_status(cluster)
        assert sum(row["runs"] for row in json.loads(answer.stdout)) == count
        return seconds, status.longest_pause, status.rss


def rows(count: int) -> list[Row]:
    (small, _, small_rss), (large, pause, rss) = measure(count // 10), measure(count)
    return [
        Row(
            f"`nostray usage` by user and month, over {count // 10:,} and {count:,} records",
            f"{small:.1f} s and {large:.1f} s",
            "linear, give or take 25%",
            large <= 12.5 * small,
        ),
        Row(
            "The master meanwhile",
            f"RSS {small_rss // MIB} and {rss // MIB} MiB; longest pause {pause * 1000:.0f} ms",
            f"{_LONGEST_PAUSE * 1000:.0f} ms",
            pause <= _LONGEST_PAUSE,
        ),
    ]
