import pytest
from hypothesis import given
from hypothesis import strategies as st

from nostray.common.text import printable
from nostray.common.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1.5s", 1.5),
        ("250ms", 0.25),
        ("10m", 600),
        ("2h30m", 9000),
        ("1d1s", 86401),
        ("01:30:00", 5400),
        (" ::30 ", 30),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "m", "1:30", "-1", "nan", "1e999", "30m2h", "5 min", "2h30"])
def test_what_is_no_duration_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="2h30m"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"), [("7", 7), ("1k", 1000), ("1K", 1024), (".5G", 1 << 29), ("1e3", 1000)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "G", "1GB", "1Gi", "-1M", "1e99T"])
def test_what_is_no_size_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match=r"1\.5G"):
        parse_size(text)


@given(st.integers(0, 10**8))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


def test_sizes_print_in_powers_of_1024():
    assert [format_size(size) for size in (0, 1536, 3 << 30)] == ["0B", "1.5K", "3.0G"]


@given(st.text() | st.binary())
def test_printable_text_holds_no_control_character(text):
    assert printable(text).isprintable()
