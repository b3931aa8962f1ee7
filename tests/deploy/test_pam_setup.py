"""What `nostray setup node --pam` makes of sshd's PAM stack."""

import pytest

from tests.deploy.test_setup import LOCAL, attempt, contents, set_up

USERS_FILE = "session required pam_env.so user_readenv=1 envfile=/etc/default/locale\n"
STACK = f"""# caf\xe9
@include common-auth
account required pam_nologin.so
@include common-session
session required pam_limits.so
{USERS_FILE}session required pam_selinux.so open
"""


@pytest.fixture
def stack(tmp_path):
    folder = tmp_path / "etc" / "pam.d"
    folder.mkdir(parents=True)
    (tmp_path / "etc" / "profile.d").mkdir()
    (folder / "common-session").write_text("session\toptional\tpam_systemd.so")
    (folder / "sshd").write_text(STACK, "latin-1")
    return folder / "sshd"


def rules(stack):
    return [line for line in stack.read_text("latin-1").splitlines() if not line.startswith("#")]


def test_our_steps_follow_pam_systemd_and_precede_the_users_own_variables(tmp_path, stack):
    set_up(tmp_path, "node", "--pam", LOCAL)
    marks = ("pam check allow", "common-auth", "common-session", "pam_limits", "pam choose")
    marks += ("login.env", "pam adopt allow", "user_readenv=1")
    assert [mark for rule in rules(stack) for mark in marks if mark in rule] == list(marks)


def test_the_choice_stands_until_it_is_changed_and_undoing_restores_the_file(tmp_path, stack):
    set_up(tmp_path, "node", "--pam", LOCAL)
    count = len(rules(stack))
    assert set_up(tmp_path, "node", "--pam-refuse")["changes"] == ["write /etc/pam.d/sshd"]
    assert not set_up(tmp_path, "node")["changed"]
    assert (len(rules(stack)), stack.read_bytes().count(b" refuse ")) == (count, 3)
    assert list(tmp_path.glob("etc/profile.d/nostray-login.*"))
    set_up(tmp_path, "node", "--no-pam")
    assert not list(tmp_path.glob("etc/profile.d/nostray-login.*"))
    assert stack.read_text("latin-1") == STACK
    assert not set_up(tmp_path, "node", "--no-pam")["changed"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{USERS_FILE}session include common-session\n", "out of their jobs"),
        ("auth required pam_env.so \\\n user_readenv=1\n", "run as root"),
        ("session sufficient pam_sss.so\n", "pass outside"),
        ("session [success=done default=ignore] pam_sss.so\n", "pass outside"),
        (None, "install OpenSSH"),
    ],
)
def test_a_stack_that_would_be_unsafe_is_refused_with_nothing_changed(tmp_path, stack, text, said):
    stack.write_text(text) if text else stack.unlink()
    before = contents(tmp_path)
    refused = attempt(tmp_path, "node", "--pam", LOCAL)
    assert (refused.returncode, said in refused.stderr) == (1, True)
    assert contents(tmp_path) == before
