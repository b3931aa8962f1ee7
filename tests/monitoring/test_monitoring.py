"""The dashboard and the alert rules, held by promtool to real daemons' metrics."""

import json
import re
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import Cluster
from tests.common.gpus.stand_in import StandInGpus
from tests.support import require, wait_until

FOLDER = Path(__file__).parents[2] / "monitoring"
RULES = FOLDER / "alerts.yml"
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
QUERIES = [it["expr"].replace("$__rate_interval", "5m") for p in PANELS for it in p["targets"]]
MASTER, EXECD = "nostray_master_", "nostray_execd_"
# For each alert: what changes in a healthy scrape, and by which minute the alert must fire.
TROUBLES = {
    "NostrayMasterDown": ({'up{instance="master"': 0}, 3),
    "NostrayMasterFrozen": ({MASTER + "uptime_seconds": 50}, 3),
    "NostrayMasterHalted": ({MASTER + "halted": 1}, 2),
    "NostrayHostsOut": ({MASTER + 'hosts{state="sick"': 1}, 11),
    "NostrayNothingStarts": (
        {MASTER + 'slots{state="used"': 0, MASTER + "runs_dispatched_total": 1},
        20,
    ),
    "NostrayLongWait": ({MASTER + 'user_longest_wait_seconds{user="(others)"': 300_000}, 61),
    "NostrayJobsInError": ({MASTER + 'tasks{state="error"': 2}, 61),
    "NostrayExecdFrozen": ({EXECD + "uptime_seconds": 50}, 3),
    "NostrayExecdCutOff": ({EXECD + "connected": 0}, 6),
    "NostrayUnkillableProcess": ({EXECD + "stuck_runs": 1}, 6),
    "NostrayGpuHeldIdle": ({EXECD + "gpu_use_ratio": 0}, 121),
}


def promtool(*words, text=None):
    require(shutil.which("promtool"), "needs promtool, from Debian's prometheus")
    done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory):
    """Of a host with two slots, where one job uses a GPU, one waits for room and one is held."""
    gpus = StandInGpus(tmp_path_factory.mktemp("gpus"))
    gpus.set_use(80, 80, 80)
    addresses = {"master": free_address(), "execd": free_address()}
    settings = [f'{daemon}.metrics="tcp://{address}"' for daemon, address in addresses.items()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape():
        pages = {
            daemon: direct.open(f"http://{address}/metrics", timeout=30).read().decode()
            for daemon, address in addresses.items()
        }
        counts = (f'tasks{{state="{state}"}} 1.0' for state in ("held", "running"))
        is_ready = all(it in pages["master"] for it in counts) and "} 0.8" in pages["execd"]
        return is_ready and "runs_dispatched_total 1.0" in pages["master"] and pages

    with Cluster(hosts=1, slots=2, settings=settings) as cluster:
        file = cluster.dir / "node1.toml"
        file.write_text(file.read_text().replace("gpus = []", ""))
        cluster.kill("node1")
        cluster.revive("node1", env=gpus.env)
        wait_until(lambda: cluster.host_state("node1").facts.gpus == 3, "its GPUs")
        cluster.submit("sleep 120", "-l", "gpu=1,mem_free=64M")
        cluster.submit("true", "-t", "1-5", "-l", "slots=2")
        cluster.submit("true", "-h")
        return wait_until(scrape, "the jobs to be counted")


@pytest.fixture(scope="module")
def series(scrapes):
    """As Prometheus would store them."""
    found = {}
    for daemon, text in scrapes.items():
        target = f'instance="{daemon}",job="nostray-{daemon}"'
        found[f"up{{{target}}}"] = 1
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                labels = "".join(f'{name}="{value}",' for name, value in sample.labels.items())
                found[f"{sample.name}{{{labels}{target}}}"] = sample.value
    return found


def unit_test(series, minutes, checks, changes=None):
    """Each series stands still, but for clocks and counters."""
    inputs = []
    for name, scraped in series.items():
        value, step = scraped, scraped * bool(re.search(r"(uptime_seconds|_total|_bucket)\{", name))
        for start, changed in (changes or {}).items():
            value, step = (changed, 0) if name.startswith(start) else (value, step)
        inputs.append({"series": name, "values": f"{value:f}+{step:f}x{minutes}"})
    expectations = [
        {"expr": query, "eval_time": f"{at}m", "exp_samples": [{"labels": "{}", "value": value}]}
        for query, at, value in checks
    ]
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": expectations}


def run_unit_tests(folder, tests):
    (folder / "tests.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", folder / "tests.json")


def test_the_scrapes_and_rules_are_well_formed(scrapes):
    promtool("check", "rules", RULES)
    for text in scrapes.values():
        promtool("check", "metrics", text=text)


def test_the_scrape_tells_the_clusters_state(series):
    def value(start):
        return sum(it for name, it in series.items() if name.startswith(MASTER + start))

    assert [value(f'slots{{state="{it}"') for it in ("used", "free", "unavailable")] == [1, 1, 0]
    assert [value(f'gpus{{state="{it}"') for it in ("used", "free")] == [1, 2]
    assert (value("user_gpus"), value("user_memory_bytes")) == (1, 64 << 20)
    assert (value("user_waiting_tasks"), value("wait_seconds_count")) == (5, 1)


def test_every_metric_that_is_named_is_in_the_scrape(series):
    named = set(re.findall(r"nostray_\w+", " ".join([*QUERIES, RULES.read_text()])))
    assert len(named) > 20
    assert named - {name.partition("{")[0] for name in series} == set()


def test_every_panel_has_data(series, tmp_path):
    checks = [(f"group(({query}) >= 0)", 10, 1) for query in QUERIES]
    run_unit_tests(tmp_path, [unit_test(series, 10, checks)])


def test_each_alert_fires_on_its_trouble_alone_and_none_on_a_healthy_cluster(series, tmp_path):
    assert set(TROUBLES) == set(re.findall(r"alert: (\w+)", RULES.read_text()))
    tests = [unit_test(series, 125, [("absent(ALERTS)", 125, 1)])]
    for alert, (changes, minute) in TROUBLES.items():
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        checks = [(firing, minute, 1), ("count(ALERTS)", minute, 1)]
        tests.append(unit_test(series, minute, checks, changes))
    run_unit_tests(tmp_path, tests)
