"""deploy/monitoring, against a real Prometheus that scrapes a real coordinator."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

import pytest
import yaml
from hosts_support import free_port
from http_support import Site, exchange
from pool import ROOT, Process, until

FOLDER = ROOT / "deploy/monitoring"
PROMTOOL = Path(os.environ["MUSTER_TEST_PROMTOOL"])
PROMETHEUS = PROMTOOL.with_name("prometheus")
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")
(GROUP,) = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
PANELS = json.loads((FOLDER / "grafana.json").read_text())["panels"]
# A job has no goodput until it has made steps.
STEPS = """
import itertools, muster, time
for step in itertools.count(1):
    muster.heartbeat(step)
    time.sleep(0.1)
"""


@pytest.fixture
def site(pool):
    """A pool with something to show in every metric."""
    site = Site(pool)
    pool.add("ab")
    pool.agents["b"].kill()
    pool.host_becomes("b", "lost")
    assert pool.submit("--min 1 --max-failures 0", "exit 3").wait() == 3
    trainer = pool.submit("--min 1 --name trainer", [sys.executable, "-c", STEPS])
    trainer.until(lambda status: (status["step"] or 0) > 5)
    return site


def test_the_rules_fire_when_they_should_and_not_before():
    subprocess.run([PROMTOOL, "test", "rules", RULE_TESTS], check=True)
    cases = [
        c
        for test in yaml.safe_load(RULE_TESTS.read_text())["tests"]
        for c in test["alert_rule_test"]
    ]
    for fires in True, False:
        tested = {case["alertname"] for case in cases if bool(case.get("exp_alerts")) == fires}
        assert tested == {rule["alert"] for rule in GROUP["rules"]}


@pytest.mark.parametrize("file", ["alerts.yml", "grafana.json"])
def test_every_metric_and_state_that_is_named_is_served(site, file):
    metrics, text = site.get("/metrics").text, (FOLDER / file).read_text()
    named = set(re.findall(r"muster_\w+", text))
    assert named and named <= set(re.findall(r"^muster_\w+", metrics, re.MULTILINE))
    states = set("|".join(re.findall(r'state=~?\\?"([\w|]+)', text)).split("|"))
    assert states <= set(re.findall(r'state="(\w+)"', metrics))


@pytest.fixture
def query(pool, site):
    if not PROMETHEUS.exists():
        pytest.skip("this promtool came without Prometheus")
    configuration = (FOLDER / "prometheus.yml").read_text()
    for theirs, ours in [
        ("head:29380", site.address),
        ("/etc/prometheus/muster-http-token", str(site.credential_file)),
        ("15s", "1s"),
    ]:
        assert theirs in configuration
        configuration = configuration.replace(theirs, ours)
    (pool.dir / "prometheus.yml").write_text(configuration + "global: {evaluation_interval: 1s}\n")
    shutil.copy(FOLDER / "alerts.yml", pool.dir)
    address = f"127.0.0.1:{free_port()}"
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
    command = [PROMETHEUS, *flags, f"--web.listen-address={address}"]
    pool.processes.append(Process(command, pool.env, pool.dir / "prometheus.log", pool.dir))
    pool.processes[-1].says("Server is ready")

    def query(expression):
        path = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
        response = exchange(address, "GET", path)
        assert response.status == 200, response.text
        return json.loads(response.text)["data"]["result"]

    return query


def test_prometheus_has_data_for_every_panel_and_alerts_on_the_failed_job(site, query):
    for panel in PANELS:
        for target in panel["targets"]:
            text = target["expr"].replace("$instance", site.address)
            text = text.replace("$__rate_interval", "1m")
            series = until(lambda text=text: query(text), f"{panel['title']} has no data")
            legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert any(legend <= set(one["metric"]) for one in series), panel["title"]

    (alert,) = until(lambda: query('ALERTS{alertstate="firing"}'))
    assert (alert["metric"]["alertname"], alert["metric"]["job_id"]) == ("MusterJobFailed", "1")
    until(lambda: query('ALERTS{alertname="MusterHostOut", host="b"}'))
