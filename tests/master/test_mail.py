"""Which mail the master has sent, and what is in it."""

import email
import email.policy

import pytest

from nostray.common.protocol.master_execd import SendMail
from nostray.common.protocol.tasks import Usage
from nostray.common.protocol.user_master import Action, Selector
from tests.master.harness import FakeHost, Site, tasks


def mail_of(host):
    host.site.wait(0.5)
    sent = host.take(SendMail)
    return [email.message_from_bytes(it.message, policy=email.policy.default) for it in sent]


@pytest.fixture
def site():
    return Site(facts={"sends_mail": True, "slots": 50})


@pytest.mark.parametrize(
    ("events", "ending", "titles"),
    [
        ("abe", {"exit_code": 3}, ["Started", "Complete"]),
        ("a", {"exit_code": 3}, []),
        ("a", {"reason": "signal", "signal": 11}, ["Aborted"]),
        ("e", {"reason": "time-limit", "signal": 9}, ["Aborted"]),
        ("a", {"exit_code": 99}, ["Rescheduled"]),
        ("e", {"exit_code": 100}, ["Set in error state"]),
        ("s", {"exit_code": 0}, ["Suspended"]),
        ("", {"exit_code": 0}, []),
    ],
)
def test_each_letter_asks_for_its_own_mail(site, events, ending, titles):
    host, job = site.hosts[0], site.submit(name="fit", mail_events=events)
    (run,) = host.admit()
    host.report()
    site.control(Action.SUSPEND, job)
    host.finish(run, **ending)
    sent = [(it["To"], it["Subject"]) for it in mail_of(host)]
    assert sent == [("alice", f"Job 1 (fit) {title}") for title in titles]


def test_a_mail_has_the_reason_the_usage_and_the_likely_cause(site):
    host = site.hosts[0]
    site.submit(name="grüß", mail_events="a", mail_to=["a@x.org", "b+c@x.org"])
    autopsy = "Autopsy\n\nLikely cause: two threads wait for each other.\n\nProcesses\n"
    usage = Usage(user_time=61, peak_memory=3 << 20)
    host.finish(*host.admit(), "hung", usage, signal=9, detail="idle\nBcc: c@x", autopsy=autopsy)
    (mail,) = mail_of(host)
    assert (mail["To"], mail["Subject"]) == ("a@x.org, b+c@x.org", "Job 1 (grüß) Aborted")
    for text in ("hung, signal SIGKILL: idle\\nBcc", "3M", "Likely cause: two threads wait"):
        assert text in mail.get_content().replace("3.0M", "3M")
    assert mail["Bcc"] is None


@pytest.mark.parametrize(
    "address",
    ["a@x\nBcc: b@x", "a@x\n", "-oQ/tmp", "|cat", "/tmp/file", "a@x,b@x", "$USER@x", "a."],
)
def test_an_odd_address_is_warned_of_and_gets_nothing(site, address):
    answer = site.try_submit(mail_events="b", mail_to=[address, "good@x"])
    assert [it.startswith("no mail goes to") for it in answer.warnings] == [True]
    site.hosts[0].admit()
    assert [it["To"] for it in mail_of(site.hosts[0])] == ["good@x"]


def test_an_array_sends_a_summary_that_a_restart_does_not_spoil(site):
    host, job = site.hosts[0], site.submit(name="a", mail_events="abe", array=tasks(1, 60))
    site.control(Action.DELETE, Selector(job=str(job), tasks=tasks(51, 60)))
    runs = host.admit()
    for run in runs[:20]:
        host.finish(run, "signal", signal=11)
    sent = mail_of(host)
    site.restart()
    for run in runs[20:]:
        host.finish(run, exit_code=int(run is runs[-1]))
    sent += mail_of(host)
    assert [it["Subject"] for it in sent] == [
        "Job-array task 1.1 (a) Started",
        "Job-array task 1.1 (a) Aborted",
        "Job-array 1 (a) Aborted",
    ]
    assert "1 failed, 20 signal, 29 succeeded, 10 deleted while waiting" in sent[-1].get_content()
    assert not site.store.db.execute("SELECT * FROM array_tallies").fetchall()


def test_any_hosts_mailer_will_do_and_having_none_is_said():
    site = Site()
    assert "has a sendmail" in site.try_submit(mail_events="e").warnings[0]
    relay = FakeHost(site, "relay", slots=0, sends_mail=True)
    site.hosts.append(relay)
    site.restart()
    assert not site.try_submit(mail_events="e", hold=True).warnings
    site.hosts[0].finish(*site.hosts[0].admit(), exit_code=0)
    assert [it["Subject"] for it in mail_of(relay)] == ["Job 1 (job) Complete"]
