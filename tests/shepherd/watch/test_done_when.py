import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from nostray.shepherd.watch.done_when import Matcher

PATTERNS = [b"a", b"ab1", b"^a+$", rb"\d b$", b"^ab|b1a", rb"a\sb", rb"\Aa", rb"b\Z", rb"a(?!\s)"]
TEXT = st.text("ab1 \n", max_size=40).map(str.encode)
CUTS = st.lists(st.integers(0, 40), max_size=5)


def found_in_pieces(pattern, text, cuts):
    matcher = Matcher(pattern)
    edges = [0, *sorted(cuts), len(text)]
    pieces = [text[start:end] for start, end in itertools.pairwise(edges)]
    return any(matcher.feed(piece) for piece in pieces) or matcher.pause()


@given(st.sampled_from(PATTERNS), TEXT, CUTS)
def test_where_output_is_cut_makes_no_difference(pattern, text, cuts):
    expected = any(re.search(pattern, line) for line in text.split(b"\n"))
    assert found_in_pieces(pattern, text, cuts) == expected


def test_the_end_of_a_piece_is_not_the_end_of_a_line():
    matcher = Matcher(b"^done$")
    assert not matcher.feed(b"done")
    assert not matcher.feed(b" soon\r\n")
    assert matcher.feed(b"50%\rdone\r\n")


def test_an_endless_line_is_searched_but_not_anchored_anew():
    anchored, floating = Matcher(b"^x|x$"), Matcher(rb"\d+ passed")
    pieces = [b"-", *[b"x" * 50_000] * 20, b"x" * 50_000 + b"12 pas", b"sed" + b"x" * 50_000]
    assert not any(map(anchored.feed, pieces))
    assert [floating.feed(piece) for piece in pieces].index(True) == len(pieces) - 1


def test_a_match_does_not_span_lines():
    assert not Matcher(rb"tests\s+done").feed(b"running tests\ndone with step 1\n")
    assert not Matcher(rb"Ran[^!]*OK").feed(b"Ran step 1\ndisk OK\n")
    assert Matcher(rb"tests\s+done").feed(b"running tests\ndone\ntests done\n")
    assert Matcher(rb"\Adone\Z").feed(b"one\ndone\nthree\n")


@given(st.sampled_from([b"12 passed", rb"^\d+ passed in 1s$", rb"\x1b\[1m12"]), CUTS)
def test_colour_codes_do_not_hide_a_match(pattern, cuts):
    text = b"so\n\x1b[32m\x1b[1m12\x1b(B\x1b[0m pass\x1b]8;;x\x1b\\ed in 1s\x1b[K\n"
    assert found_in_pieces(pattern, text, cuts)
    assert not found_in_pieces(b"12 failed", text, cuts)
