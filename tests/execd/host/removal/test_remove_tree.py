"""Scratch removal must take all of a job's files, and nothing else."""

import os
import subprocess

from nostray.common.bootstrap import python_command
from nostray.execd.host.removal.remove_tree import remove_tree
from tests.support import IS_ROOT, require

REMOVER = python_command("nostray.execd.host.removal.remove_tree")


def make_awkward_scratch(parent):
    scratch, keep = parent / "scratch", parent / "keep"
    for folder in (scratch / "closed" / "inner", keep):
        folder.mkdir(parents=True)
    (keep / "precious").write_text("kept")
    (scratch / "link").symlink_to(keep)
    (scratch / "closed" / "inner" / "link").symlink_to(keep)
    os.mkfifo(scratch / "fifo")
    folder = os.open(scratch, os.O_RDONLY)
    for _ in range(2000):
        os.mkdir("d", dir_fd=folder)
        deeper = os.open("d", os.O_RDONLY, dir_fd=folder)
        os.close(folder)
        folder = deeper
    os.close(folder)
    (scratch / "closed" / "inner").chmod(0)
    (scratch / "closed").chmod(0)
    return scratch, keep


def test_links_closed_folders_and_depth(tmp_path):
    scratch, keep = make_awkward_scratch(tmp_path)
    assert remove_tree(str(scratch)) == []
    assert not scratch.exists()
    assert (keep / "precious").read_text() == "kept"


def test_closed_folders_as_an_ordinary_user(public_tmp, two_users):
    user = two_users[0]
    scratch, _ = make_awkward_scratch(public_tmp)
    subprocess.run(["chown", "-hR", str(user.pw_uid), public_tmp], check=True)
    command = [*REMOVER, scratch]
    subprocess.run(command, user=user.pw_uid, check=True)
    assert not scratch.exists()


def test_a_scratch_folder_that_became_a_link_is_not_followed(tmp_path):
    (tmp_path / "keep").mkdir()
    (tmp_path / "keep" / "precious").touch()
    (tmp_path / "scratch").symlink_to(tmp_path / "keep")
    assert remove_tree(str(tmp_path / "scratch")) == ["scratch: Not a directory"]
    assert (tmp_path / "keep" / "precious").exists()


def test_a_bind_mount_is_reported_and_not_entered(tmp_path):
    require(IS_ROOT, "needs root, to mount")
    scratch, keep = make_awkward_scratch(tmp_path)
    (scratch / "above" / "mounted").mkdir(parents=True)
    script = 'mount --bind "$0" "$1/above/mounted" && shift && "$@"'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, keep, scratch, *REMOVER, scratch],
        check=True,
        capture_output=True,
        text=True,
    )
    assert "mounted is a mount point" in done.stderr
    assert (keep / "precious").read_text() == "kept"
    assert sorted(path.name for path in scratch.rglob("*")) == ["above", "mounted"]
