"""Squares two numbers and adds the squares."""

import sys
from pathlib import Path

import ruffus
from cgatcore import pipeline

# Paths are absolute, since jobs run elsewhere if it takes this folder for a local one.
HERE = Path.cwd()
POLLING = {f"monitor_interval_{state}_default": 1 for state in ("queued", "running")}


def run(statement):
    pipeline.get_params()["cluster"].update(POLLING)
    pipeline.run(statement, job_name="step", job_memory="200M")


@ruffus.originate([f"{HERE}/2.square", f"{HERE}/3.square"])
def square(outfile):
    number = Path(outfile).stem
    run(f"expr {number} '*' {number} >{outfile}")


@ruffus.merge(square, f"{HERE}/total")
def add(infiles, outfile):
    run(f"expr $(cat {infiles[0]}) + $(cat {infiles[1]}) >{outfile}")


if __name__ == "__main__":
    sys.exit(pipeline.main(sys.argv))
