"""Runs one job. Reserves for another, which cannot start, and deletes it."""

import os
import time

from pysqa import QueueAdapter

TEMPLATE = """#!/bin/bash
#$ -N {{job_name}}
#$ -wd {{working_directory}}
#$ -pe smp {{cores}}
#$ -l h_rt={{run_time_max}}
{{command}}
"""

queue = QueueAdapter(queue_type="sge")
running = queue.submit_job(
    job_name="runs",
    working_directory=os.getcwd(),
    run_time_max=600,
    cores=0,
    memory_max="200M",
    command="until [ -e finish ]; do sleep 0.1; done; echo $((4 + 9))",
)
while queue.get_status_of_job(running) != "running":
    time.sleep(0.2)
waiting = queue.submit_job(
    job_name="waits",
    working_directory=os.getcwd(),
    run_time_max=600,
    cores=4,
    command="true",
    submission_template=TEMPLATE,
)
print("names", *queue.get_status_of_my_jobs().jobname)
print("state", queue.get_status_of_job(waiting))
print("reserved", queue.enable_reservation(waiting))
print("deleted", queue.delete_job(waiting))
open("finish", "w").close()
