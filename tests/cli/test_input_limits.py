"""No file keeps a command busy or makes it large: each runs here under caps on CPU and memory."""

import resource
import subprocess

import pytest

from nostray.common.config import parse_toml
from nostray.common.input_files import KIB, read_bounded
from tests.support import COMMANDS


def capped(folder, line, **variables):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))

    command, *arguments = line.split(" ")
    with open("/dev/zero", "rb") as endless:
        done = subprocess.run(
            [COMMANDS / command, *arguments],
            env={"NOSTRAY_SOCKET": str(folder / "absent.sock"), "HOME": str(folder), **variables},
            cwd=folder,
            stdin=endless,
            capture_output=True,
            text=True,
            preexec_fn=cap,
        )
    assert done.returncode >= 0
    assert "Traceback" not in done.stderr
    return done


def test_a_file_is_read_up_to_its_limit_exactly(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(bytes(KIB))
    assert read_bounded(path, KIB) == bytes(KIB)
    path.write_bytes(bytes(KIB + 1))
    with pytest.raises(OSError, match="over the limit of 1 KiB"):
        read_bounded(path, KIB)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("qsub /dev/zero", "8 MiB"),
        ("qsub", "8 MiB"),
        ("qsub -@ /dev/zero -b y true", "1 MiB"),
        ("qrsh -@ /dev/zero true", "1 MiB"),
        ("nostray master --config /dev/zero", "4 MiB"),
        ("nostray execd --config /dev/zero", "4 MiB"),
        ("nostray replay /dev/zero", "32 MiB"),
        ("nostray hosts advertise --from -", "32 MiB"),
        ("nostray hosts admit --config master.toml node1 endless.pub", "1 KiB"),
    ],
)
def test_an_endless_file_is_refused(tmp_path, line, limit):
    (tmp_path / "endless.pub").symlink_to("/dev/zero")
    (tmp_path / "master.toml").write_text('database = "/a"\nkey_file = "/b"\nhosts_dir = "/c"\n')
    done = capped(tmp_path, line)
    assert done.returncode
    assert f"over the limit of {limit}" in done.stderr


def test_option_files_that_multiply_are_refused(tmp_path):
    for level in range(7):
        (tmp_path / f"f{level}").write_text(f"-@ f{level + 1}\n" * 10)
    (tmp_path / "f7").write_text("-cwd\n")
    assert "limit of 100 files" in capped(tmp_path, "qsub -@ f0 -b y true").stderr


@pytest.mark.parametrize("directive", ["#$ -l r{}=1\n", "#$\n"])
def test_too_many_directives_are_refused_with_the_line(tmp_path, directive):
    (tmp_path / "job.sh").write_text("".join(map(directive.format, range(150_000))))
    done = capped(tmp_path, "qsub job.sh")
    assert done.stderr.startswith("qsub: job.sh:")
    assert "50000 words" in done.stderr


@pytest.mark.parametrize(
    "options",
    [
        "".join(f"-l r{number}=1\n" for number in range(25_000)),
        f"-hold_jid {'1,' * 14}2\n" * 25_000,
        "-v " + "a," * 500_000,
        "-l done_when=" + "a" * 1_000_000,
        "-N " + "a" * 1_000_000,
        "\n" * 1_000_000,
    ],
    ids=["resources", "jobs", "variables", "pattern", "word", "blank"],
)
def test_options_just_within_the_limits_are_read_in_linear_time(tmp_path, options):
    (tmp_path / "options").write_text(options)
    assert capped(tmp_path, "qsub -verify -@ options -b y true").returncode == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "nested"),
        ("a = " + "{b = " * 100 + "1" + "}" * 100, "nested"),
        ("a" + ".a" * 500_000 + " = 1", "nested"),
        ("[a" + '."\\""' * 100_000 + "]", "nested"),
        ("a = " + "9" * 5000, "64 bits"),
        ("a = [0x" + "f" * 5000 + "]", "64 bits"),
    ],
    ids=["lists", "tables", "key", "quoted-key", "decimal", "hexadecimal"],
)
def test_toml_past_the_limits_is_an_ordinary_error(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_toml(text)


@pytest.mark.parametrize("option", ["-N", "-P", "-A", "-q", "-hold_jid", "-l"])
def test_text_that_is_not_utf8_is_refused_with_its_line(tmp_path, option):
    (tmp_path / "job.sh").write_bytes(b"true\n#$ %s caf\xe9\n" % option.encode())
    message = capped(tmp_path, "qsub job.sh").stderr
    assert message.startswith("qsub: job.sh:2: ")
    assert "UTF-8" in message


@pytest.mark.parametrize(
    "line",
    [
        "qsub -pe {} 2 -b y true",
        "qsub -P {} -b y true",
        "qsub {}",
        "qconf -sq {}",
        "qconf -sp {}",
        *(f"qconf {it} {{}}" for it in ("-se", "-su", "-shgrp", "-sprj", "-scal")),
        "qacct -j {}",
        "nostray replay {}",
        "nostray drain {}",
    ],
)
def test_a_newline_in_an_argument_cannot_forge_a_line(cluster, line):
    done = cluster.run(*(word.format("a\nforged") for word in line.split()), check=False)
    assert "a\\nforged" in done.stderr
    assert "\nforged" not in done.stdout + done.stderr
