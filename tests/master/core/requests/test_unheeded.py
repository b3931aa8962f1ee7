import pytest

from tests.master.harness import Site


@pytest.mark.parametrize(
    ("fields", "defaults", "named"),
    [
        ({"soft_resources": {"h_rt": "9", "h_vmem": "1G", "arch": "*"}}, {}, ["h_rt", "h_vmem"]),
        ({"resources": {"linger": "9", "on_hang": "warn"}}, {}, ["linger", "on_hang"]),
        ({"resources": {"linger": "9", "on_hang": "warn", "idle": "9"}}, {}, ["linger"]),
        ({"resources": {"linger": "9", "on_hang": "warn"}}, {"done_when": "x"}, []),
    ],
)
def test_a_request_with_no_effect_is_warned_of(fields, defaults, named):
    site = Site(queues={"all.q": {"default_resources": defaults}})
    assert [text.split()[0] for text in site.try_submit(**fields).warnings] == named
