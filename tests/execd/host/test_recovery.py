"""What execd concludes from its spool."""

import os

from nostray.common.ids import RunId
from nostray.execd.core.model import MASTER_TASK
from nostray.execd.host.recovery import read_closed
from nostray.execd.host.spool import Spool


def test_a_task_may_have_begun_if_its_runs_folder_is_gone(tmp_path):
    spool, run = Spool(str(tmp_path)), RunId("1.0.1")
    os.makedirs(spool.run_folder(run))
    assert not read_closed(spool, run, MASTER_TASK).began
    os.rmdir(spool.run_folder(run))
    assert read_closed(spool, run, MASTER_TASK).began
