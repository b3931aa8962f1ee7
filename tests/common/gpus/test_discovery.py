"""What the drivers' answers become."""

import ctypes
import os

import pynvml
import pytest

from nostray.common.gpus import amd, nvidia
from nostray.execd.boundary import gpu_table
from tests.common.gpus.stand_in import MINORS, StandInGpus


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return StandInGpus(tmp_path)


def test_nvidia_gpus_are_numbered_by_index_and_denied_by_minor(gpus):
    gpus.set_use(0, 35, 0)
    found = gpu_table.ask_drivers().gpus
    assert [(gpu.name, gpu.uuid) for gpu in found] == [(f"{n}", f"GPU-{n}-abcd") for n in range(3)]
    assert [gpu.devices for gpu in found] == [[os.makedev(195, minor)] for minor in MINORS]
    assert (found[1].use, found[1].memory, found[1].power) == (0.35, 2 << 30, 150)


def test_a_driver_that_fails_or_hangs_is_a_problem_and_no_gpu(gpus, monkeypatch):
    gpus.hang.touch()
    with monkeypatch.context() as impatient:
        impatient.setattr(gpu_table, "_DISCOVERY_SECONDS", 0.5)
        assert gpu_table.ask_drivers().problem == "the driver does not answer"
    gpus.state.unlink()
    assert gpu_table.ask_drivers().problem == "NVML says: Unknown Error"


def test_a_mig_instance_has_its_cards_device_and_two_capabilities(gpus, tmp_path, monkeypatch):
    gpus.set_use(0, instances=2)
    names = ("gi1", "gi1/ci0", "gi2", "gi2/ci0")
    (tmp_path / "minors").write_text(
        "".join(f"gpu{MINORS[0]}/{name}/access {minor}\n" for minor, name in enumerate(names, 12))
    )
    (tmp_path / "majors").write_text("Character devices:\n195 nvidia\n238 nvidia-caps\n")
    monkeypatch.setattr(nvidia, "_MIG_MINORS", str(tmp_path / "minors"))
    monkeypatch.setattr(nvidia, "_DEVICE_MAJORS", str(tmp_path / "majors"))
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(gpus.library)))
    first, second = (read() for read in nvidia.find_gpus())
    assert (first.name, first.use) == ("MIG-100-abcd", None)
    assert second.devices == [os.makedev(195, MINORS[0]), os.makedev(238, 14), os.makedev(238, 15)]


def test_amd_gpus_are_the_drivers_nodes_that_are_no_cpus(tmp_path):
    nodes = "kfd/kfd/topology/nodes"
    files = {
        f"{nodes}/0/properties": "simd_count 0\ndrm_render_minor 0\n",
        f"{nodes}/2/properties": "simd_count 9\ndrm_render_minor 129\nunique_id 255\n",
        f"{nodes}/10/properties": "simd_count 9\ndrm_render_minor 128\nunique_id 255\n",
        "drm/renderD129/device/gpu_busy_percent": "40\n",
        "drm/renderD129/device/mem_info_vram_used": "4096\n",
        "drm/renderD129/device/hwmon/hwmon3/power1_average": "90000000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    first, second = (read() for read in amd.find_gpus(str(tmp_path)))
    assert (first.name, first.uuid) == ("0", "GPU-00000000000000ff")
    assert (first.devices, first.use, first.memory) == ([os.makedev(226, 129)], 0.4, 4096)
    assert (first.power, second.name, second.uuid, second.use) == (90, "1", "renderD128", None)
