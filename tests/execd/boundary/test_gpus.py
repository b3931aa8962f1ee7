"""Which GPU a name means, and what a job is told of it."""

import pytest

from nostray.common.gpus.reports import GpuReport
from nostray.common.protocol.tasks import Gpu
from nostray.execd.boundary import gpus as step
from nostray.execd.config import ExecdSettings
from nostray.execd.core import events
from nostray.execd.core.model import Devices
from tests.execd.harness import Harness, dispatch, of_kind


class NoCgroup:
    folder = None


def make_step(monkeypatch, vendor="nvidia", **settings):
    cards = [
        Gpu(name=f"{n}", uuid=f"GPU-{n}", vendor=vendor, devices=[100 + n], use=0.0)
        for n in range(3 if vendor else 0)
    ]
    monkeypatch.setattr(step, "ask_drivers", lambda: GpuReport(gpus=cards))
    made = step.Gpus(ExecdSettings(**settings), NoCgroup())
    made.try_out()
    return made


def given(host, number):
    admitted = of_kind(events.Admit, host(dispatch(number, gpus=1)))
    return admitted[0].allocation.devices.gpus if admitted else None


@pytest.mark.parametrize(("vendor", "expected"), [("nvidia", ["GPU-1"]), ("", None)])
def test_a_gpu_in_use_is_not_given_out_again_under_another_name(monkeypatch, vendor, expected):
    host = Harness()
    gpus = make_step(monkeypatch, vendor, gpus=["0", "1"])
    host.core.reconfigure(gpus.describe(host.core.host))
    assert given(host, 1) == ["0"]
    gpus.reconfigure(ExecdSettings(gpus=["GPU-0", "GPU-1"]))
    host.core.reconfigure(gpus.describe(host.core.host))
    assert given(host, 2) == expected


def test_a_gpu_that_is_listed_under_two_names_counts_once(monkeypatch):
    assert len(make_step(monkeypatch, gpus=["0", "GPU-0"]).table.by_id) == 1


def test_gpus_that_are_not_given_out_are_denied_too(monkeypatch):
    table = make_step(monkeypatch, gpus=["1"]).table
    assert table.devices_of_others(["GPU-1"]) == {100, 102}


@pytest.mark.parametrize(
    ("vendor", "denied", "expected"),
    [
        ("nvidia", True, {b"CUDA_VISIBLE_DEVICES": b"0"}),
        ("nvidia", False, {b"CUDA_VISIBLE_DEVICES": b"2", b"CUDA_DEVICE_ORDER": b"PCI_BUS_ID"}),
        ("amd", True, {b"ROCR_VISIBLE_DEVICES": b"0"}),
        ("amd", False, {b"ROCR_VISIBLE_DEVICES": b"2"}),
    ],
)
def test_a_job_gets_one_mask_and_no_uuid(monkeypatch, vendor, denied, expected):
    gpus = make_step(monkeypatch, vendor, gpus=["GPU-2"])
    devices = Devices(gpus=["GPU-2"], others_denied=denied)
    assert gpus.variables(devices, for_host_hook=False) == expected


def test_what_cannot_be_denied_or_measured_is_said(monkeypatch):
    missing = make_step(monkeypatch, "", gpus=["0"]).missing
    assert "can open other jobs' GPUs" in missing
    assert "gpu_idle is off" in missing
