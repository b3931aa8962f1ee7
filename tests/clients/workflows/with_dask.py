"""Computes on two workers, then cancels one that is busy."""

import os
import time

from dask_jobqueue import SGECluster
from distributed import Client

with (
    SGECluster(
        cores=1,
        memory="500MB",
        log_directory="logs",
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=120)
    print("sum", client.submit(sum, client.map(lambda n: n * n, range(10))).result())
    print("jobs", *client.run(lambda: os.environ["JOB_ID"]).values())
    busy = client.submit(time.sleep, 300)
