"""Computes in one block, reads its state, then cancels it."""

import os
import sys

import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.providers import GridEngineProvider

provider = GridEngineProvider(worker_init=f"export PATH={os.path.dirname(sys.executable)}:$PATH")
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)


@parsl.python_app
def square_and_job(number):
    import os

    return number * number, os.environ["JOB_ID"]


with parsl.load(Config(executors=[executor], usage_tracking=0)):
    squares, jobs = zip(*[square_and_job(number).result() for number in range(10)], strict=True)
    print("sum", sum(squares))
    print("jobs", *set(jobs))
    print("state", provider.status(jobs[:1])[0].state.name)
