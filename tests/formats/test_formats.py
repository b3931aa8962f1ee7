"""What version 1 wrote must stay readable. The samples beside this file are never made anew."""

import json
import shutil
from pathlib import Path

import msgpack
import pytest

from nostray.common import records
from nostray.common.daemon import zmq_link
from nostray.common.errors import UserError
from nostray.common.protocol.master_execd import Kill
from nostray.common.records import NewerFormatError, decode, encode
from nostray.execd.core.model import MASTER_TASK
from nostray.execd.host.spool import Spool
from nostray.execd.qrsh.disconnect_actions import Will
from tests.formats.schema import DESCRIPTION, describe

HERE = Path(__file__).parent


@pytest.fixture
def spool(tmp_path):
    return Spool(str(shutil.copytree(HERE / "spool-v1", tmp_path / "spool")))


def test_no_released_record_changes_except_by_fields_with_defaults():
    present = describe()
    for name, released in json.loads(DESCRIPTION.read_text()).items():
        assert released.items() <= present[name].items(), name
        added = present[name].keys() - released.keys()
        assert all(" = " in present[name][field] for field in added), name


def test_a_version_1_batch_reads_whole():
    report, dispatch, roster, state = zmq_link._unpack((HERE / "batch-v1.bin").read_bytes())
    assert (report.epoch, report.mark, report.runs[0].result.exit_code) == ("boot/spool", 12, 3)
    assert (dispatch.run, dispatch.spec.environment) == ("11.0.11", {b"A": b"\xff"})
    assert [grant.peer.host for grant in dispatch.grants] == ["here", "there"]
    assert (roster.wanted[0].start, roster.kills[0].signal) == (True, 9)
    assert (state.pid, state.result.usage.user_time) == (42, 1.5)


def test_a_version_1_spool_reads_whole(spool):
    state = spool.begin_generation("ours", "here")
    assert (state.mark, state.generation) == (12, 2)
    (run,) = spool.list_runs()
    found, tasks = spool.read_run(run)
    assert (found.allocation.dispatch.spec.name, found.allocation.devices.gpus) == ("sample", ["1"])
    assert (found.kill.reason, found.lease_until, tasks) == ("deleted", 160, [MASTER_TASK])
    assert spool.read_result(run, MASTER_TASK)[1].exit_code == 3
    (action,) = Path(spool.disconnect_actions).iterdir()
    assert spool.read(Will, str(action)).key == action.name


def test_a_newer_spool_is_refused_and_left_as_it_is(spool, monkeypatch):
    spool.begin_generation("ours", "here")
    with monkeypatch.context() as later_release:
        later_release.setattr(records, "FORMAT_VERSION", 2)
        spool.write_mark(13)
    with pytest.raises(UserError, match=r"format 2 is newer .* upgrade nostray"):
        spool.begin_generation("ours", "here")
    assert not Path(spool.root, "damaged").exists()


@pytest.mark.parametrize("name", ["state", "runs/11.0.11/allocation"])
def test_no_one_damaged_byte_stops_a_start_or_moves_the_mark(spool, name):
    path = Path(spool.root, name)
    whole = path.read_bytes()
    for index in range(100):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 2]) + whole[index + 1 :])
        assert spool.begin_generation("ours", "here").mark in (0, 12)
        spool.read_run(spool.list_runs()[0])


def test_another_hosts_spool_is_refused(spool):
    with pytest.raises(UserError, match="belongs to host here of cluster ours"):
        spool.begin_generation("ours", "elsewhere")


def test_a_newer_wire_format_is_refused():
    with pytest.raises(NewerFormatError, match="upgrade nostray"):
        decode(msgpack.packb([2, "Kill", {}]))


def test_the_next_releases_fields_and_records_are_skipped():
    kill = Kill(run="1.0.1", reason="a reason of the next release")
    batch = [msgpack.packb([1, "NewMessage", {}]), encode(kill.replace(new_field={"x": [1]}))]
    assert zmq_link._unpack(msgpack.packb(batch)) == [kill]


def test_a_drop_that_is_cut_short_never_leaves_a_run_that_looks_unstarted(spool):
    (run,) = spool.list_runs()
    Path(spool.run_folder(run), "a folder that stops the drop").mkdir()
    with pytest.raises(IsADirectoryError):
        spool.drop_run(run)
    assert spool.read_run(run)[0].allocation is None


def test_a_result_is_kept_though_the_runs_folder_was_deleted(spool):
    (run,) = spool.list_runs()
    _, result = spool.read_result(run, MASTER_TASK)
    spool.drop_run(run)
    spool.write_result(run, MASTER_TASK, result)
    assert spool.read_result(run, MASTER_TASK) == (True, result)
