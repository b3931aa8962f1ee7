import pytest

from nostray.common.config import load_settings
from nostray.common.errors import UserError
from nostray.execd.config import ExecdSettings

GOOD = """\
host = "node1"
cluster = "abc"
master = "tcp://127.0.0.1:6444"
master_key = "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7"
key_file = "/etc/nostray/node1.key"
slots = 4
report_interval = "1.5s"

[containment]
backend = "subreaper"
"""


def load(tmp_path, data):
    path = tmp_path / "execd.toml"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return load_settings(ExecdSettings, path)


@pytest.mark.parametrize(
    "data",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.replace("\n", " \t\n  "),
    ],
)
def test_files_as_editors_save_them_read_as_clean_ones(tmp_path, data):
    settings = load(tmp_path, data)
    assert settings == load(tmp_path, GOOD)
    assert (settings.slots, settings.report_interval) == (4, 1.5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("slots = 4", 'slots = "four"', ":6: slots: expected a whole number, found 'four'"),
        ("slots = 4", "slots = -1", ":6: slots: expected 0 or more"),
        ("slots = 4", "slot = 4", ":6: slot: unknown setting (did you mean slots?)"),
        ('"1.5s"', '"soon"', ":7: report_interval: 'soon' is not a duration"),
        ('"subreaper"', '"jail"', ":10: containment.backend: expected one of auto, cgroup2"),
        ("tcp://127.0.0.1:6444", "head:6444", ':3: master: expected an address such as "tcp://'),
        ("rq:rM", "rq", ":4: master_key: not a CURVE key"),
        ("/etc/nostray/", "", ':5: key_file: expected a path that starts with "/"'),
        ('"node1"', '"../x"', ":1: host: '../x' is not a name"),
        ('host = "node1"', "", ": host is missing"),
        ('"abc"', "abc", "line 2"),
    ],
)
def test_a_bad_value_is_named_with_its_file_and_line(tmp_path, old, new, message):
    with pytest.raises(UserError) as caught:
        load(tmp_path, GOOD.replace(old, new))
    assert str(caught.value).startswith(str(tmp_path / "execd.toml"))
    assert message in str(caught.value)


def test_another_encoding_is_named_with_its_line(tmp_path):
    with pytest.raises(UserError, match=":11: this is not UTF-8"):
        load(tmp_path, GOOD.encode() + "# café".encode("latin-1"))
    for encoding in ("utf-16", "utf-16-le"):
        with pytest.raises(UserError, match=":1: this is not UTF-8"):
            load(tmp_path, GOOD.encode(encoding))
