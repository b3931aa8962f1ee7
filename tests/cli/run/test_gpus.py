"""`--gpu-idle`, and a working GPU as progress."""

import os
import subprocess

import pytest

from tests.common.gpus.stand_in import StandInGpus
from tests.support import COMMANDS


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    made = StandInGpus(tmp_path_factory.mktemp("gpus"))
    made.set_use(0, 60, 0)
    return made


def run(gpus, mask, *words):
    env = {**os.environ, **gpus.env, "CUDA_VISIBLE_DEVICES": mask}
    return subprocess.run(
        [COMMANDS / "nostray", "run", *words], env=env, capture_output=True, text=True
    )


def test_idle_gpus_bring_a_warning_and_then_the_end(gpus):
    done = run(gpus, "0,2", "--gpu-idle=2s", "sleep", "100")
    assert done.returncode == 124
    warning = done.stderr.index(
        "did no work for 1s (4.0G of GPU memory in use, 300 W); it ends at 2s"
    )
    assert warning < done.stderr.index("did no work for 2s")


@pytest.mark.parametrize("mask", ["0,1", "GPU-1"])
def test_one_working_gpu_is_progress(gpus, mask):
    done = run(gpus, mask, "--gpu-idle=0.5s", "--idle=0.5s", "sleep", "2")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("mask", ["0", ""])
def test_a_neighbours_gpu_is_no_progress(gpus, mask):
    assert run(gpus, mask, "--idle=0.5s", "sleep", "100").returncode == 124


def test_gpus_that_cannot_be_measured_are_warned_of(gpus, tmp_path):
    said = tmp_path / "stderr"
    wait = f"until [ -s {said} ]; do sleep 0.1; done"
    script = f"{COMMANDS}/nostray run --gpu-idle=0.2s --timeout=60 sh -c '{wait}' 2>{said}"
    subprocess.run(
        script, shell=True, check=True, env={**os.environ, **gpus.env, "CUDA_VISIBLE_DEVICES": "7"}
    )
    assert "The rule for idle GPUs is off: no driver here knows the GPUs" in said.read_text()
