"""Snakemake's DRMAA plugin, unmodified."""

import shutil

import pytest

from tests.libdrmaa.support import library_in
from tests.support import COMMANDS, require

SNAKEFILE = """
rule total:
    input: expand("{n}.part", n=range(3))
    output: "total"
    shell: "cat {input} > {output}"

rule part:
    output: "{n}.part"
    shell: "echo {wildcards.n} $QUEUE > {output}"
"""


@pytest.mark.slow
def test_a_workflow_runs(cluster):
    snakemake = shutil.which("snakemake", path=COMMANDS) or shutil.which("snakemake")
    require(snakemake, "needs Snakemake and its DRMAA plugin")
    (cluster.work / "Snakefile").write_text(SNAKEFILE)
    options = ["--executor=drmaa", "--jobs=3", "--seconds-between-status-checks=1"]
    options += ["--drmaa-args= -l h_rt=300", f"--drmaa-log-dir={cluster.work}/logs"]
    library = {"DRMAA_LIBRARY_PATH": str(library_in(cluster.env["SGE_ROOT"]))}
    cluster.run(snakemake, *options, env=library, timeout=170)
    assert (cluster.work / "total").read_text() == "0 all.q\n1 all.q\n2 all.q\n"
    assert len(list(cluster.work.glob("logs/*.o*"))) == 4
