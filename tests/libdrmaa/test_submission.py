"""A request that is made from the previous one equals one that is made afresh."""

import os
import pwd
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from nostray.cli.drmaa import submission
from nostray.cli.drmaa.errors import DrmaaError
from nostray.cli.drmaa.submission import Submissions, Surroundings
from nostray.cli.drmaa.template import Template
from nostray.common.protocol.jobs import TaskRange
from tests.support import IS_ROOT, require

NATIVE = "drmaa_native_specification"


class SubmitHost:
    def __init__(self, root):
        for folder in ("home", "work", "default/common"):
            (root / folder).mkdir(parents=True)
        self.root = root
        self.directory = root / "work"
        self.environment = {"HOME": root / "home", "SGE_ROOT": root}
        self.array = None
        self.template = Template()
        self.template.set("drmaa_remote_command", "job")
        self.template.set(NATIVE, "-cwd -V")
        self.submissions = Submissions()

    def request(self, submissions=None):
        entries = tuple(f"{name}={value}" for name, value in self.environment.items())
        around = Surroundings(str(self.directory), entries)
        return (submissions or self.submissions).make(self.template, self.array, "s", around)

    def outcome(self, submissions=None):
        try:
            return self.request(submissions).replace(token="")
        except DrmaaError as error:
            return str(error)

    @contextmanager
    def changing(self):
        before = self.outcome()
        assert not isinstance(before, str)
        yield
        assert self.outcome() == self.outcome(Submissions()) != before


@pytest.fixture
def host(public_tmp, monkeypatch):
    monkeypatch.chdir(public_tmp)
    environment = dict(os.environb)
    yield SubmitHost(public_tmp)
    os.environb.clear()
    os.environb.update(environment)
    time.tzset()


def test_options_are_read_once_and_each_job_has_its_own_token(host, monkeypatch):
    (host.directory / ".sge_request").write_text("-A here")
    first = host.request()
    monkeypatch.delattr(submission, "prepare")
    host.template.set_vector("drmaa_v_argv", ["other"])
    assert host.request().token != first.token


def test_every_attribute_counts_and_leaves_no_trace(host):
    plain, original = host.outcome(), host.template
    values = {
        **dict.fromkeys(["remote_command", "job_name", "job_category", "wd"], "other"),
        **dict.fromkeys(["input_path", "output_path", "error_path"], ":other"),
        **dict.fromkeys(["wct_hlimit", "wct_slimit", "duration_hlimit"], "60"),
        **dict.fromkeys(["v_argv", "v_env"], ("A=1",)),
        "native_specification": "-h",
        "join_files": "y",
        "js_state": "drmaa_hold",
        "start_time": "2099/01/01 00:00",
    }
    for name, value in values.items():
        with host.changing():
            host.template = original.copy()
            change = host.template.set if isinstance(value, str) else host.template.set_vector
            change(f"drmaa_{name}", value)
        host.template = original
        assert host.outcome() == plain


def test_the_surroundings_count(host):
    with host.changing():
        host.array = TaskRange(first=1, last=2)
    with host.changing():
        host.environment["A"] = "1"
    with host.changing():
        host.directory = host.root
    for name in ("default/common/sge_request", "home/.sge_request", ".sge_request"):
        for account in ("one", "two"):
            with host.changing():
                (host.root / name).write_text(f"-A {name}-{account}")
    with host.changing():
        (host.root / ".sge_request").unlink()


@pytest.mark.parametrize(
    ("name", "value", "file", "start"),
    [
        (NATIVE, "-@ options", "work/options", ""),
        (NATIVE, "-b n", "work/job", "#$"),
        ("drmaa_job_category", "big", "home/.qtask", "big"),
    ],
)
def test_the_files_that_a_template_names_count(host, name, value, file, start):
    host.template.set(name, value)
    (host.root / file).write_text(f"{start} -A one")
    with host.changing():
        (host.root / file).write_text(f"{start} -A two")


def test_the_year_counts(host, monkeypatch):
    host.template.set(NATIVE, "-a 06010000")
    localtime = time.localtime
    with host.changing():
        monkeypatch.setattr(time, "localtime", lambda at=4e9: localtime(at))


@pytest.mark.parametrize("directory", ["~root", "~"])
def test_the_user_database_counts(host, monkeypatch, directory):
    host.template.set("drmaa_wd", directory)
    if directory == "~":
        del host.environment["HOME"]
    with host.changing():
        for lookup in ("getpwnam", "getpwuid"):
            monkeypatch.setattr(pwd, lookup, lambda _: SimpleNamespace(pw_dir="/moved"))


@pytest.mark.parametrize("name", ["work", "work/.sge_request"])
def test_a_lost_permission_counts(host, name):
    require(IS_ROOT, "needs root, to change user")
    try:
        with host.changing():
            (host.root / name).touch()
            (host.root / name).chmod(0)
            os.seteuid(65534)
    finally:
        os.seteuid(0)


def test_a_file_that_was_being_rewritten_is_read_again(host, monkeypatch):
    defaults, prepare = host.directory / ".sge_request", submission.prepare
    defaults.write_text("-A here")
    os.utime(defaults, (0, 0))

    def prepare_while_it_is_empty(*arguments, **keywords):
        monkeypatch.setattr(submission, "prepare", prepare)
        defaults.write_text("")
        prepared = prepare(*arguments, **keywords)
        defaults.write_text("-A here")
        return prepared

    monkeypatch.setattr(submission, "prepare", prepare_while_it_is_empty)
    host.request()
    assert host.request().spec.account == "here"


def test_another_threads_change_to_a_template_stays_out_of_later_jobs(host, monkeypatch):
    command_line = submission._command_line

    def command_line_after_a_change(template):
        host.template.set("drmaa_remote_command", "other")
        return command_line(template)

    with monkeypatch.context() as patch:
        patch.setattr(submission, "_command_line", command_line_after_a_change)
        host.request()
    host.template.set("drmaa_remote_command", "job")
    assert host.request().spec.words == [b"job"]
