"""What a script's command has named counts the same once that command has ended."""

import subprocess

import pytest

from nostray.shepherd.watch.progress.folders import Folders
from nostray.shepherd.watch.progress.snapshot import take_snapshot


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize(
    ("named", "grows", "is_own"),
    [(b"0.5", "work/log", False), (b"../spool/result", "spool/log", True)],
    ids=["a neighbour's log", "an awaited file's folder"],
)
def test_a_files_growth(tmp_path, has_ended, named, grows, is_own):
    for name in ("work", "spool"):
        (tmp_path / name).mkdir()
    (tmp_path / grows).touch()
    folders = Folders()
    with (
        subprocess.Popen(["cat"], cwd=tmp_path / "work", stdin=subprocess.PIPE) as script,
        subprocess.Popen(["cat"], cwd=tmp_path / "work", stdin=subprocess.PIPE) as command,
    ):
        folders.mention(command.pid, named)
        if has_ended:
            command.communicate()
        views = list(take_snapshot([script.pid]).values())
        folders.changes(views)
        (tmp_path / grows).write_text("more")
        assert folders.changes(views) == {b"log": is_own}
