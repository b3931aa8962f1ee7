import shlex
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nostray.cli.gridengine.shared import values
from nostray.cli.gridengine.shared.formats import full_range, task_list, task_numbers
from nostray.common.protocol.jobs import TaskRange

NAMES = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,8}", fullmatch=True)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("5", "5-5:1"),
        ("1:3", "1-3:1"),
        ("3-1", "1-3:1"),
        ("1-10:4", "1-10:4"),
        ("1:9:2", "1-9:2"),
        ("010-011", "10-11:1"),
    ],
)
def test_task_ranges(written, read):
    assert full_range(values.parse_task_range(written)) == read


@pytest.mark.parametrize(
    ("slots", "least", "most"), [("4", 4, 4), ("2-8", 2, 8), ("2-", 2, None), ("-8", 1, 8)]
)
def test_slot_ranges(slots, least, most):
    request = values.parse_parallel("sm*", slots)
    assert (request.pattern, request.least, request.most) == ("sm*", least, most)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("h_rt=1:2:3,arch=*64*", {"h_rt": "1:2:3", "arch": "*64*"}),
        ("a=1 b=2,", {"a": "1", "b": "2"}),
        ("exclusive", {"exclusive": "TRUE"}),
        ("done_when=Ran a{1,3} tests,linger=5", {"done_when": "Ran a{1,3} tests", "linger": "5"}),
    ],
)
def test_resources(written, read):
    assert values.parse_resources(written) == read


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("out", {"": b"out"}),
        (":c:d", {"": b"c:d"}),
        ("node2:a,b", {"node2": b"a", "": b"b"}),
        ("/logs/12:30.txt", {"": b"/logs/12:30.txt"}),
        ("caf\udce9", {"": b"caf\xe9"}),
    ],
)
def test_paths(written, read):
    assert values.parse_paths(written) == read


def test_variables():
    read = values.parse_variables("""A=1,B,C=,D="x,y",E=it's,F=a=b""")
    assert read == {"A": "1", "B": None, "C": "", "D": "x,y", "E": "it's", "F": "a=b"}


@given(st.dictionaries(NAMES, st.text().filter(lambda text: shlex.quote(text) != text)))
def test_variables_quoted_for_a_shell_arrive_whole(variables):
    written = ",".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    assert values.parse_variables(written) == variables


def test_moments():
    moment = time.mktime((2031, 2, 28, 23, 59, 7, 0, 0, -1))
    assert values.parse_moment("203102282359.07") == moment
    assert values.parse_moment("3102282359") == moment - 7
    this_year = time.localtime().tm_year
    assert time.localtime(values.parse_moment("06151200"))[:5] == (this_year, 6, 15, 12, 0)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((values.parse_task_range, t) for t in ("", "1-", "1-2-3", "1-5:0", "1,3", "²", "9" * 30)),
        *((values.parse_moment, t) for t in ("12", "203102300000", "06152500", "06151200.5")),
        *((values.parse_resources, text) for text in ("", "h_rt=", "=1")),
        *((values.parse_paths, text) for text in ("", "a,b", "node1:")),
        *((values.parse_variables, text) for text in ("=1", "A='open")),
        *((values.parse_priority, text) for text in ("1025", "-1024", "--1", "high")),
        (values.parse_switch, "maybe"),
        *((values.parse_binding, text) for text in ("striding:2", "linear:x", "explicit:1")),
        *((lambda text: values.parse_mail_events(text, ""), text) for text in ("xyz", "bx", ",")),
        (lambda text: values.parse_parallel("mpi", text), "1,,2"),
        (lambda text: values.parse_parallel("mpi", text), "0"),
    ],
)
def test_a_bad_value_is_told_what_to_write(parse, text):
    with pytest.raises(ValueError, match=r"^(write|close|only) "):
        parse(text)


@given(st.integers(1, 500), st.integers(0, 60), st.integers(1, 9))
def test_a_listed_range_reads_back_as_the_same_tasks(first, span, step):
    tasks = TaskRange(first=first, last=first + span, step=step)
    parts = map(values.parse_task_range, task_list([tasks]).split(","))
    assert [task for part in parts for task in task_numbers(part)] == list(task_numbers(tasks))
