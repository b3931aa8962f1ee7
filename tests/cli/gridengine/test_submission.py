"""From a command line, a script and default files to a request, with no cluster."""

import codecs
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nostray.cli.gridengine.shared.command import CommandError, UsageError
from nostray.cli.gridengine.submit.option_files import directives, split_words
from nostray.cli.gridengine.submit.options import ARITIES, QSUB_ARITIES, OptionLine, Options
from nostray.cli.gridengine.submit.submission import prepare

SCRIPT = "#!/bin/bash\n#$ -N café\n#$ -l h_rt=60\necho done\n"


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    for folder in ("home", "work", "root/default/common"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SGE_ROOT", str(tmp_path / "root"))
    monkeypatch.delenv("SGE_CELL", raising=False)
    monkeypatch.chdir(tmp_path / "work")


def spec_of(script, *options):
    Path("job.sh").write_bytes(script if isinstance(script, bytes) else script.encode())
    line = OptionLine([*options, "job.sh"], QSUB_ARITIES)
    return prepare(line, interactive=False)[0].spec


def test_directives_count_anywhere_but_only_in_the_first_column():
    script = "true\n  #$ -N no\n##$ -N no\n# $ -N no\n#PBS -N no\n#$\ncat <<E\n#$-j y\nE\n"
    spec = spec_of(script)
    assert (spec.name, spec.join_streams, spec.script) == ("job.sh", True, script.encode())


def test_a_quoted_value_does_not_swallow_its_line():
    spec = spec_of("""#$ -o "a #b" -N x#comment\n#$ -v A="1,2",B=$HOME -v 'C=c d'\n""")
    assert (spec.stdout, spec.name) == ({"": b"a #b"}, "x")
    assert spec.environment == {b"A": b"1,2", b"B": b"$HOME", b"C": b"c d"}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("#$Id: x", 5, '"Id:" is not an option'),
        ("#$$$$", 5, '"$$$" is not an option'),
        ("#$ -l a=1, b=2", 5, '"b=2" is not an option'),
        ("#$ \N{EN DASH}cwd", 5, "is not an option"),
        ("#$ -o 'open", 5, "never closed"),
        ("#$ -N", 2, "-N option must have argument"),
        ("#$ -bogus", 2, 'invalid option argument "-bogus"'),
        ("#$ -j maybe", 7, 'invalid option argument "-j maybe": write y or n'),
    ],
)
def test_a_bad_directive_is_named_by_file_and_line(line, status, cause):
    with pytest.raises(UsageError, match=r"^job\.sh:2: ") as raised:
        spec_of(f"#!/bin/sh\n{line}\n")
    assert cause in str(raised.value)
    assert raised.value.status == status


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SCRIPT.encode(),
        SCRIPT.replace("\n", "\r\n").encode(),
        SCRIPT.replace("\n", "\r").encode(),
        SCRIPT.replace("\n", "\r\n").encode("utf-16"),
        SCRIPT.replace("\n", "\r\n", 3).encode(),
        SCRIPT.replace("\n", "\r", 3).encode(),
        SCRIPT.replace("\n", "\r\r\n").encode(),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "crlf and lf", "cr and lf", "converted twice"],
)
def test_a_script_saved_elsewhere_reads_as_a_clean_one(saved):
    assert spec_of(saved) == spec_of(SCRIPT)


def warnings_of(script, *words):
    Path("job.sh").write_bytes(script.encode())
    return prepare(OptionLine([*words, "job.sh"], QSUB_ARITIES), interactive=False)[1].warnings


def test_a_carriage_return_in_a_unix_script_stays_and_is_named():
    script = "#!/bin/sh\ncat <<E\nHELO\r\nE\n"
    assert spec_of(script).script == script.encode()
    (warning,) = warnings_of(script)
    assert warning.startswith("job.sh:3: this line ends with CR")


def test_an_empty_script_is_warned_of():
    assert warnings_of("") == ["job.sh is empty, so the job will do nothing"]


def test_other_encodings_are_named():
    with pytest.raises(UsageError, match=r"job\.sh:1: this is not UTF-8"):
        spec_of(SCRIPT.encode("utf-16-le"))
    Path("options").write_bytes("-N x\n".encode("utf-16"))
    with pytest.raises(UsageError, match="options:1: this is not UTF-8"):
        spec_of(SCRIPT, "-@", "options")
    Path("options").write_bytes(codecs.BOM_UTF8 + b"-N x\r\n# caf\xe9\r-o caf\xe9\r\n")
    spec = spec_of(SCRIPT, "-@", "options")
    assert (spec.name, spec.stdout) == ("x", {"": b"caf\xe9"})


@pytest.mark.parametrize("option", sorted(set(ARITIES) - {"-@", "-c", "-clear", "-hard", "-soft"}))
@pytest.mark.parametrize("interactive", [False, True], ids=["qsub", "qrsh"])
def test_every_option_is_obeyed_refused_or_warned_of(option, interactive):
    """Obeyed: it changes the request, or is one that the command itself acts on."""
    own = ("-nostdin", "-pty", "-verbose") if interactive else ("-sync", "-terse")
    Path("job.sh").write_text("true\n")

    def outcome(line):
        Path("options").write_text(f"-ac y {line}")
        words = OptionLine(["-@", "options", "job.sh"], ARITIES)
        request, options = prepare(words, interactive=interactive)
        return request.replace(token=""), options.warnings

    plain, heeded = outcome(""), option in (*own, "-verify", "-C")
    for value in ("y", "n", "e", "2", "a=1", "203001010000", "linear:1", "mpi 2", ""):
        try:
            heeded |= outcome(f"{option} {value}") != plain
        except UsageError:
            continue
    assert heeded


@pytest.mark.parametrize(
    ("directive", "words", "named"),
    [
        ("-cwd", ["-soft", "-q", "all.q@node1"], ["-soft -q"]),
        ("-binding env striding:2:4", [], ["env in -binding", "the layout in -binding"]),
        ("-binding set linear:slots -c n -m be -soft -q all.q", [], []),
        ("-b y -C X -pty y", [], ["-b", "-C", "-pty"]),
        ("-shell n", [], ["-shell"]),
        ("", ["-b", "y", "-shell", "n", "-S", "/bin/sh"], ["-S"]),
        ("-pty y", ["-clear"], []),
        ("-m n -R n -b n -S /bin/sh -j y", ["-C", "#$"], []),
    ],
)
def test_an_option_that_does_not_apply_is_warned_of(directive, words, named):
    warnings = warnings_of(f"#$ {directive}\n", *words)
    assert [warning.partition(" has no effect: ")[0] for warning in warnings] == named


def test_a_script_that_carries_data_is_not_altered():
    script = b"#$ -N\xc2\xa0a \t\r\nexit\n\x00\xff\r\n"
    spec = spec_of(script)
    assert (spec.name, spec.script) == ("a", script)


def test_precedence_rises_from_the_cell_to_the_command_line(tmp_path):
    (tmp_path / "root/default/common/sge_request").write_text("-l a=cell,b=cell -P cell\n")
    (tmp_path / "home/.sge_request").write_text("# mine\n-l b=home,c=home\n-hold_jid 1\n")
    Path(".sge_request").write_text("-l c=here,d=here -q here.q -v X=here,Y=here\n")
    spec = spec_of("#$ -l d=script,e=script -hold_jid 2 -q s.q -v Y=s\n", "-l", "e=line")
    assert spec.resources == {"a": "cell", "b": "home", "c": "here", "d": "script", "e": "line"}
    assert (spec.project, spec.after_jobs, spec.queues) == ("cell", ["1", "2"], ["s.q"])
    assert spec.environment == {b"X": b"here", b"Y": b"s"}


def test_clear_drops_all_that_came_before():
    Path(".sge_request").write_text("-l a=1 -cwd\n")
    spec = spec_of("#$ -N old\n", "-h", "-clear", "-l", "b=2")
    assert (spec.name, spec.hold, spec.directory) == ("job.sh", False, None)
    assert spec.resources == {"b": "2"}


def test_soft_ends_with_its_line():
    spec = spec_of("#$ -soft -l a=1 -q slow.q\n#$ -l b=2\n")
    soft = {"a": "1", "qname": "slow.q"}
    assert (spec.soft_resources, spec.resources, spec.queues) == (soft, {"b": "2"}, [])


def test_mail_options_and_context_add_up():
    spec = spec_of("#$ -m b -M a@x -ac a=1,b\n#$ -m e -M b@x\n", "-dc", "b", "-ac", "c=2")
    assert (spec.mail_events, spec.mail_to) == ("be", ["a@x", "b@x"])
    assert spec.context == {"a": "1", "c": "2"}
    spec = spec_of("#$ -m bea -ac a=1\n", "-m", "n", "-sc", "z")
    assert (spec.mail_events, spec.context) == ("", {"z": ""})


def test_a_list_of_sizes_and_no_checkpoints():
    parallel = spec_of("#$ -pe smp 8-,1,2-4 -c n\n").parallel
    assert (parallel.least, parallel.most) == (1, None)
    assert [it.first for it in parallel.sizes] == [1, 2, 8]
    with pytest.raises(UsageError, match="takes no checkpoints"):
        spec_of("#$ -c sx\n")


def test_the_prefix_can_be_changed_or_switched_off():
    script = "#$ -N dollar\n#% -N percent\n"
    assert spec_of(script, "-C", "#%").name == "percent"
    assert spec_of(script, "-C", "").name == "job.sh"
    binary = spec_of(script, "-b", "y")
    assert (binary.name, binary.script, binary.words) == ("job.sh", None, [b"job.sh"])


def test_directories_are_made_absolute(tmp_path):
    assert spec_of("#$ -wd /elsewhere\n", "-cwd").directory == os.getcwdb()
    assert spec_of("#$ -wd sub\n").directory == os.getcwdb() + b"/sub"
    assert spec_of("#$ -wd $HOME/x\n").directory == bytes(tmp_path / "home/x")


def test_option_files_nest_but_not_for_ever():
    Path("outer").write_text("-N outer\n-@ inner\n")
    Path("inner").write_text("-N inner -p -5\n")
    spec = spec_of("true\n", "-@", "outer", "-p", "-7")
    assert (spec.name, spec.priority) == ("inner", -7)
    Path("inner").write_text("-@ outer\n")
    with pytest.raises(UsageError, match="includes itself"):
        spec_of("true\n", "-@", "outer")


def test_a_compiled_program_is_not_taken_for_a_script():
    with pytest.raises(CommandError, match="-b y"):
        spec_of(Path("/bin/true").read_bytes())


@given(st.lists(st.text(st.characters(exclude_characters='"')).filter("-v".__ne__)))
def test_quoted_words_come_back(words):
    assert split_words(" ".join(f'"{word}"' for word in words)) == words


@given(
    st.lists(st.sampled_from(sorted(ARITIES)) | st.text("019-:,.=yn'\"# \0é\udcff", max_size=14))
)
def test_any_directive_is_read_or_refused_with_its_place(words):
    outcome = "job.sh:1: read"
    try:
        Options(directives(os.fsencode("#$ " + " ".join(words)), "#$", "job.sh"))
    except UsageError as error:
        outcome = str(error)
    assert outcome.startswith("job.sh:1: ")
