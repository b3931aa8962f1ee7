"""Adds two numbers in a calculation job, on a computer whose scheduler is `core.sge`.
Then lists the jobs that are left."""

from pathlib import Path

from aiida import engine, load_profile, orm
from aiida.storage.sqlite_temp import SqliteTempBackend

load_profile(SqliteTempBackend.create_profile())
computer = orm.Computer(
    label="cluster",
    hostname="localhost",
    transport_type="core.local",
    scheduler_type="core.sge",
    workdir=str(Path("runs").resolve()),
).store()
# A login shell would lose the PATH that leads to this private cluster.
computer.configure(use_login_shell=False, safe_interval=0)
computer.set_minimum_job_poll_interval(0.5)
code = orm.InstalledCode(computer, "/bin/bash", default_calc_job_plugin="core.arithmetic.add")
options = {
    "resources": {"parallel_env": "smp", "tot_num_mpiprocs": 2},
    "queue_name": "all.q",
    "max_wallclock_seconds": 600,
}
builder = code.store().get_builder()
builder.update(x=orm.Int(4), y=orm.Int(9), metadata={"options": options})
outputs, node = engine.run_get_node(builder)
assert node.is_finished_ok, node.exit_message
print("sum", outputs["sum"].value)
print("qacct", node.get_detailed_job_info()["retval"])

with computer.get_transport() as transport:
    scheduler = computer.get_scheduler()
    scheduler.set_transport(transport)
    print("left", *(f"{job.title}:{job.job_state.name}" for job in scheduler.get_jobs()))
