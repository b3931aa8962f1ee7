import subprocess

import pytest

from nostray.cli.main import GRID_ENGINE_COMMANDS
from tests.support import COMMANDS


def run(folder, command, *arguments):
    return subprocess.run(
        [COMMANDS / command, *arguments],
        env={"NOSTRAY_SOCKET": str(folder / "absent.sock"), "HOME": str(folder)},
        cwd=folder,
        input="",
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("command", [*GRID_ENGINE_COMMANDS, "nostray-rsh"])
def test_help_has_an_example_and_unknown_options_are_refused(tmp_path, command):
    helped = run(tmp_path, command, "-help")
    assert (helped.returncode, helped.stdout.splitlines()[0]) == (0, "SGE 8.1.9")
    assert "\nExample: " in helped.stdout
    refused = run(tmp_path, command, "-Z")
    assert refused.returncode != 0
    assert refused.stderr.startswith(f"{command}: ")
    assert "-Z" in refused.stderr


@pytest.mark.parametrize("line", ["qsub -b y true", "qstat -j 1", "qdel 1", "qrsh true", "qhost"])
def test_an_outage_is_not_mistaken_for_a_finished_job(tmp_path, line):
    answer = run(tmp_path, *line.split())
    assert (answer.returncode, answer.stdout) == (1, "")
    assert "unable to send message to qmaster" in answer.stderr
    assert "nostray up" in answer.stderr


@pytest.mark.parametrize("line", ["qrsh -inherit node2 true", "nostray-rsh node2 true"])
def test_a_slave_task_needs_a_job(tmp_path, line):
    answer = run(tmp_path, *line.split())
    assert answer.returncode == 1
    assert "no JOB_ID" in answer.stderr


def test_verify_shows_the_job_and_needs_no_cluster(tmp_path):
    answer = run(tmp_path, "qsub", "-verify", "-v", "A=\x1b[2J", "-b", "y", "sleep", "5")
    assert answer.returncode == 0
    assert "job_name:                   sleep\n" in answer.stdout
    assert "env_list:                   A=\\x1b[2J\n" in answer.stdout
