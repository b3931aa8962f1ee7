"""`nostray setup`, into a folder. tests/vm runs the result under systemd."""

import json
import os
import shutil
import socket
import subprocess
import tomllib

import pytest

from nostray.cli.setup.checks import closed_to_others
from nostray.cli.setup.join import parse_join
from nostray.common.daemon.keys import load_key_pair
from nostray.common.daemon.loop import Loop
from nostray.common.daemon.systemd import report_to_systemd
from tests.support import COMMANDS, require

REMOTE = f"c1:{'ab' * 32}@192.0.2.1:6444"
LOCAL = f"c1:{'ab' * 32}@127.0.0.1:6444"


def attempt(root, role, *options):
    command = [COMMANDS / "nostray", "setup", role, "--root", root, *options]
    done = subprocess.run(command, capture_output=True, text=True, umask=0o077)
    assert "Traceback" not in done.stderr
    return done


def set_up(root, role, *options):
    done = attempt(root, role, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def config(root, name):
    return tomllib.loads((root / "etc" / "nostray" / f"{name}.toml").read_text())


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_a_node_joins_with_what_the_master_printed(tmp_path):
    master, node = tmp_path / "master", tmp_path / "node"
    join = set_up(master, "master", "--host=head")["join"]
    key = set_up(node, "node", "--host=n1", join)["key"]
    assert load_key_pair(node / "etc/nostray/execd.key").public == key
    master_key = load_key_pair(master / "var/lib/nostray-master/master.key").public
    assert config(node, "execd")["master_key"] == master_key == parse_join(join).key
    assert config(node, "execd")["cluster"] == config(master, "execd")["cluster"]
    assert config(master, "execd")["slots"] == 0
    assert (master / "etc/nostray/hosts/head.pub").stat().st_mode & 0o777 == 0o644
    assert config(node, "execd")["listen"].startswith("tcp://127.0.0.1:")
    assert join.endswith("@127.0.0.1:6444")
    assert "nostray-jobs" in (node / "etc/needrestart/conf.d/nostray.conf").read_text()


def test_a_dry_run_lists_the_changes_of_a_real_one_and_makes_none(tmp_path):
    planned = set_up(tmp_path, "master", "--dry-run")
    assert not list(tmp_path.iterdir())
    assert planned["join"] is None
    assert set_up(tmp_path, "master")["changes"] == planned["changes"]


def test_a_second_run_changes_only_what_it_is_told_to(tmp_path):
    first = set_up(tmp_path, "master", "--listen=192.0.2.1:7000", "--profile")
    file = tmp_path / "etc/nostray/execd.toml"
    file.write_text(f'# why\nprolog = "/bin/true"  # and how\n{file.read_text()}')
    before = contents(tmp_path)
    assert set_up(tmp_path, "master") == {"changed": False, "changes": [], "join": first["join"]}
    assert contents(tmp_path) == before

    changes = set_up(tmp_path, "node", "--slots=8", '--set=execd.gpus=["0"]')["changes"]
    assert changes == ["write /etc/nostray/execd.toml"]
    assert file.read_text().startswith('# why\nprolog = "/bin/true"  # and how\n')
    after = config(tmp_path, "execd")
    assert (after["slots"], after["gpus"], after["listen"]) == (8, ["0"], "tcp://192.0.2.1:6445")


def test_the_commands_ignore_a_users_python_settings(tmp_path):
    set_up(tmp_path, "node", LOCAL)
    (program,) = tmp_path.glob("var/lib/nostray/sge/bin/*/nostray")
    (tmp_path / "msgpack.py").write_text("raise SystemExit('the wrong one')")
    variables = {"PYTHONHOME": "/nowhere", "PYTHONPATH": str(tmp_path)}
    assert b"--hosts" in subprocess.check_output([program, "up", "--help"], env=variables)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["node"], "give the join string"),
        (["node", LOCAL[:40]], "is not a join string"),
        (["node", REMOTE], "add `--listen auto`"),
        (["node", LOCAL, "--listen=a b"], "expected HOST or HOST:PORT"),
        (["node", LOCAL, "--host=../up"], "is not a name"),
        (["node", LOCAL, "--set=execd.slotz=1"], "/etc/nostray/execd.toml:"),
        (["master", "--listen=auto"], "is for nodes"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(tmp_path, arguments, words):
    done = attempt(tmp_path, *arguments)
    assert done.returncode
    assert words in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["node", "--host=other"], "would change `host`"),
        (["node", LOCAL.replace("c1", "c2")], "would change `cluster`"),
        (["master"], "belongs to a cluster already"),
    ],
)
def test_a_host_is_not_parted_from_its_jobs(tmp_path, arguments, words):
    set_up(tmp_path, "node", LOCAL)
    before = contents(tmp_path)
    assert words in attempt(tmp_path, *arguments).stderr
    assert contents(tmp_path) == before


def test_a_python_that_others_cannot_run_is_noticed(public_tmp):
    python = public_tmp / "home" / "python"
    python.parent.mkdir(0o700)
    python.touch()
    assert closed_to_others([python]) == python.parent


def test_systemd_accepts_the_units(tmp_path):
    require(shutil.which("systemd-analyze"), "needs systemd-analyze")
    set_up(tmp_path, "master")
    (program,) = tmp_path.glob("var/lib/nostray/sge/bin/*/nostray")
    units = list(tmp_path.glob("etc/systemd/system/*.service"))
    for unit in units:
        unit.write_text(unit.read_text().replace(f"/{program.relative_to(tmp_path)}", str(program)))
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), done.returncode, done.stderr) == (3, 0, "")


def test_a_daemon_says_that_it_is_ready_and_then_that_it_lives(monkeypatch):
    name = f"nostray-test-{os.urandom(8).hex()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "4000")
    loop, heard = Loop(), []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        loop.watch(systemd.fileno(), lambda: heard.append(systemd.recv(4096)))
        report_to_systemd(loop, lambda: "fine\nMAINPID=1")
        loop.run(lambda: len(heard) < 2 or loop.stop())
    status = b"STATUS=fine\\nMAINPID=1\n"
    assert heard == [b"READY=1\n" + status, b"WATCHDOG=1\n" + status]
    assert "NOTIFY_SOCKET" not in os.environ
