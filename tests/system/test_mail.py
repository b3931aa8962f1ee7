"""Mail reaches a stand-in for sendmail, whose troubles are not the jobs'."""

import os
from pathlib import Path

from nostray.execd.host.mailer import Mailer
from tests.cluster import Cluster
from tests.support import wait_until


def stand_in(folder, body):
    path = folder / "sendmail"
    path.write_text(f"#!/bin/sh\ncd {folder}\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_mailer_that_hangs_has_the_mail_and_delays_no_job(tmp_path):
    sendmail = stand_in(tmp_path, '{ echo "$@"; cat; } >new; mv new mail; exec sleep 100')
    with Cluster(hosts=1, settings=[f'execd.sendmail="{sendmail}"']) as cluster:
        for _ in range(3):
            words = ("qsub", "-sync", "y", "-m", "e", "-M", "ada@localhost", "-b", "y", "exit 3")
            done = cluster.run(*words, check=False)
            assert (done.returncode, "warning" in done.stderr) == (3, False)
        wait_until((tmp_path / "mail").exists, "the mail")
    text = (tmp_path / "mail").read_text()
    assert text.startswith("-oi -t\nTo: ada@localhost\nSubject: Job 1 (exit) Complete\n")
    assert "exit code 3" in text


def test_a_mailer_that_hangs_is_killed_and_the_next_mail_goes(tmp_path):
    body = "[ -e pid ] || { echo $$ >pid; exec sleep 100; }; cat >new; mv new mail"
    sendmail, mailer = str(stand_in(tmp_path, body)), Mailer(timeout=3)
    mailer.send(os.fspath(tmp_path / "absent"), 1, b"lost")
    mailer.send(sendmail, 2, b"first")
    mailer.send(sendmail, 3, b"second")
    wait_until((tmp_path / "mail").exists, "the second mail")
    assert (tmp_path / "mail").read_text() == "second"
    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()
