"""Starts a controller and an array of two engines as jobs, computes, and stops them."""

import ipyparallel

cluster = ipyparallel.Cluster(
    controller="sge",
    engines="sge",
    n=2,
    controller_ip="127.0.0.1",
    controller_location="127.0.0.1",
)
with cluster as client:
    print("sum", sum(client[:].map_sync(lambda n: n * n, range(10))))
    print("jobs", *set(client[:].apply_sync(lambda: __import__("os").environ["JOB_ID"])))
