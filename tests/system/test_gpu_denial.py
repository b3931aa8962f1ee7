"""Each way to deny a device, with files named in `gpu_devices` and no driver."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import tomlkit

from tests.cluster import Cluster
from tests.common.gpus.stand_in import make_device_files
from tests.support import IS_ROOT, require, wait_until


@pytest.fixture
def folder():
    require(IS_ROOT, "needs root")
    made = Path(tempfile.mkdtemp(prefix="nostray-test-", dir="/var/tmp"))  # /tmp may be nodev
    yield made
    shutil.rmtree(made)


def test_without_the_v1_controller_a_bpf_program_denies_all_but_the_hooks(folder):
    (folder / "opens").write_text(make_device_files(folder))
    files = ", ".join(f'"{n}" = ["{folder}/nvidia{n}"]' for n in range(3))
    settings = [
        'execd.gpus=["1", "0", "2"]',
        f"execd.gpu_devices={{{files}}}",
        f'execd.prolog="sh {folder}/opens >{folder}/prolog"',
    ]
    with Cluster(hosts=1, backend="cgroup2", settings=settings) as cluster:
        file = cluster.dir / "node1.toml"
        table = tomlkit.parse(file.read_text())
        if table["containment"]["folders"].pop("devices", None):  # a hybrid host
            file.write_text(tomlkit.dumps(table))
            cluster.restart("node1")
        job = cluster.submit(f"echo $CUDA_VISIBLE_DEVICES; sh {folder}/opens", "-l", "gpu=1")
        cluster.result(job)
        assert cluster.output(job) == "0\nopens 1\n"
        assert (folder / "prolog").read_text() == "opens 012\n"

        os.unlink(folder / "nvidia2")  # no job may run where another's GPU cannot be denied
        cluster.submit("true")
        why = wait_until(lambda: cluster.host_state("node1").why, "the host to fall sick")
        assert "nvidia2: No such file or directory; correct `gpu_devices`" in why
