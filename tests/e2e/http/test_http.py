"""The JSON API and /metrics: who may read them, what they say, and what they withstand."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys

import psutil
import pytest
from hosts_support import FAILS_ON_DEMAND, fail_on
from http_support import Site, exchange
from pool import IDLE, PATIENCE, placed, until

ODD_NAME = 'a"b\\c} <é>'


@pytest.fixture
def site(pool):
    return Site(pool)


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"me:{password}".encode()).decode()}


def test_only_healthz_is_open(pool, site):
    assert site.get("/healthz", {}).text == "ok\n"
    assert site.credential_file.stat().st_mode & 0o777 == 0o600
    wrong = [pool.token_file.read_text().strip(), site.credential[:-1], site.credential + "0", ""]
    for path in "/", "/main.js", "/metrics", "/api/v1/pool":
        assert site.get(path).status == site.get(path, basic(site.credential)).status == 200
        assert site.get(path, {}).status == 401
        for word in wrong:
            assert site.get(path, basic(word)).status == 401
            assert (
                site.get(f"{path}?token={word}", {"Authorization": f"Bearer {word}"}).status == 401
            )
    assert pool.muster("status", "--token-file", site.credential_file).returncode != 0
    assert "default-src 'none'" in site.get("/").getheader("Content-Security-Policy")


def test_the_credential_outlives_the_coordinator_and_is_never_the_token(pool, site):
    pool.coordinator.stop()
    assert Site(pool).credential == site.credential
    pool.coordinator.stop()
    site.credential_file.write_text(pool.token_file.read_text())

    refused = pool.muster("coordinator", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    assert refused.returncode == 1
    assert "holds the cluster token" in refused.stderr


def test_bad_requests_are_refused(site):
    for path, status, words in [
        ("hosts?limit=501", 400, "limit must be"),
        ("hosts?offset=-1", 400, "offset must be"),
        ("hosts?state=ready,unready", 400, "state must be among ready, draining"),
        ("jobs?state=ready", 400, "'ready' is not"),
        ("events?state=ready", 400, "only hosts and jobs"),
        ("hosts?what", 400, "name=value"),
        ("jobs/9", 404, "there is no job '9'"),
        ("jobs/%ff%00/log", 404, "there is no job"),
        ("", 404, "the API has"),
    ]:
        response = site.get(f"/api/v1/{path}")
        assert response.status == status
        assert words in json.loads(response.text)["error"]
    assert exchange(site.address, "POST", "/api/v1/jobs", basic(site.credential)).status == 501
    assert site.get("/healthz", {"Long": "x" * 17000}).status in (400, 413)
    assert exchange(site.address, "GET", "/healthz", body="x").status == 413


def test_idle_connections_are_bounded_and_shut_nobody_out(pool, site):
    coordinator = psutil.Process(pool.coordinator.pid)
    before = coordinator.num_fds()
    host, port = site.address.split(":")
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection((host, int(port)), PATIENCE))
            for _ in range(200)
        ]
        assert site.get("/healthz").status == 200
        assert coordinator.num_fds() <= before + 66
        assert idle[0].recv(1) == b""
    until(lambda: coordinator.num_fds() <= before)


def test_a_request_that_overfills_the_buffer_is_hung_up_on(site):
    host, port = site.address.split(":")
    request = b"GET /healthz HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"0" * 60000
    with (
        socket.create_connection((host, int(port)), PATIENCE) as client,
        contextlib.suppress(ConnectionError),
    ):
        client.sendall(request)
        assert client.recv(1) == b""
    assert site.get("/healthz").status == 200


def test_a_job_with_a_reset_a_cooldown_and_a_queue_behind_it(pool, site):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --blacklist-after 1 --cooldown 1h:1h", FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")
    job.running(world=1)
    pool.do("submit", "--min", 2, "--name", ODD_NAME, "--", "true")

    described = site.api(f"jobs/{job.id}")
    assert [each["world_size"] for each in described["generations"]] == [2, 1]
    assert "exited with code 7" in described["generations"][0]["cause"]
    assert placed(site.api(f"jobs/{job.id}/ranks")) == placed(job.status())
    assert site.api("hosts?search=B")["hosts"][0]["cooldowns"][0]["job"] == job.id
    (queued,) = site.api("jobs?state=failed,queued")["jobs"]
    assert (queued["name"], queued["queue_position"]) == (ODD_NAME, 1)
    shown = [json.loads(line) for line in pool.do("events", "--json").splitlines()]
    assert site.api("events")["events"][: len(shown)] == shown

    metrics = site.get("/metrics").text
    checked = subprocess.run(
        [os.environ["MUSTER_TEST_PROMTOOL"], "check", "metrics"],
        input=metrics,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert checked.returncode == 0, checked.stderr
    assert r'name="a\"b\\c} <é>"' in metrics
    assert set(metrics.splitlines()) >= {
        'muster_hosts{state="ready"} 2',
        'muster_jobs{state="queued"} 1',
        'muster_events_total{kind="blacklisted"} 1',
        'muster_job_world_size{job_id="1"} 1',
        'muster_job_resets_total{job_id="1"} 1',
        'muster_job_blacklisted_hosts{job_id="1"} 1',
    }


def test_series_are_thinned_out_but_keep_their_extremes(pool, site):
    pool.agent("a")
    program = """
import muster
for step in range(5000):
    muster.report(step=step, loss=1e6 if step == 1234 else 1, phase="train")
muster.report(loss=float("nan"), **{f"m{i}": i for i in range(100)})
"""
    job = pool.submit("--min 1", [sys.executable, "-c", program])
    assert job.wait() == 0

    timeline = until(lambda: (read := site.api(f"jobs/{job.id}/timeline"))["complete"] and read)
    step, loss, *others = timeline["series"]
    assert (step["last"], step["points"][0][2], step["points"][-1][3]) == (4999, 0, 4999)
    assert 1 < len(step["points"]) <= 256
    assert (loss["last"], max(point[3] for point in loss["points"])) == ("NaN", 1e6)
    assert len(others) == 30 and timeline["omits_series"]
    assert timeline["events"][-1]["kind"] == "succeeded"


def test_the_tail_of_a_long_log(pool, site):
    pool.agent("a")
    ending = r"printf '10%%\r99%%\r\n\377\0x\n\nend\n'"
    job = pool.submit("--min 1", f"head -c 999999 /dev/zero; seq 300000; {ending}; {IDLE}")

    def tail(query):
        lines = site.api(f"jobs/{job.id}/log?{query}")["lines"]
        return [line["text"] for line in lines if "kind" not in line]

    until(lambda: tail("limit=2")[-1:] == ["end"])
    assert tail("limit=500")[-400:] == [
        *map(str, range(299605, 300001)),
        *["99%", "\ufffd\ufffdx", "", "end"],
    ]
    assert tail("rank=1") == []


def test_ten_thousand_hosts_come_by_pages(pool):
    (pool.dir / "hosts").write_text("".join(f"node{i}\n" for i in range(10000)))
    site = Site(pool, "--discovery", "file:hosts")
    pool.agent("node77")
    until(lambda: site.api("pool")["hosts"]["ready"] == 1)

    first, last = site.api("hosts"), site.api("hosts?offset=9990")
    assert (first["total"], len(first["hosts"]), len(last["hosts"])) == (10000, 50, 10)
    assert site.api("hosts?search=node999")["total"] == 11
    assert [host["name"] for host in site.api("hosts?state=ready")["hosts"]] == ["node77"]
    assert len(site.get("/metrics").text) < 10000
