"""Squares two numbers and adds the squares, each in a job that DRMAA submits."""

import drmaa
import ruffus
from ruffus.drmaa_wrapper import run_job


def run(command):
    run_job(command, job_name="step", job_other_options="-l h_rt=600", drmaa_session=session)


@ruffus.originate(["2.square", "3.square"])
def square(output):
    run(f"echo $(({output[0]} * {output[0]})) >{output}")


@ruffus.merge(square, "total")
def add(inputs, output):
    run(f"awk '{{sum += $1}} END {{print sum}}' {' '.join(inputs)} >{output}")


with drmaa.Session() as session:
    ruffus.pipeline_run(multithread=2)
