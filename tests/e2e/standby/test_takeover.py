"""A standby takes over from a leader that is stopped, killed, frozen or cut off."""

import os
import re
import signal

import pytest
from etcd_support import Coordinators, encode, pids_in
from forwarder import Forwarder
from http_support import exchange
from pool import is_alive, until

COUNT = 'i=0; until [ -e done ]; do echo $((i += 1)); sleep 0.02; done; echo "last $i"'
GAP = "output may be missing here"
# No leader is replaced unless it is stopped.
PATIENT = "--leader-timeout", "2m"


def numbers(output):
    return [int(number) for number in re.findall(r"rank 0\] (\d+)$", output, re.MULTILINE)]


def counts_on(run):
    reached = max(numbers(run.output()), default=0)
    until(lambda: max(numbers(run.output()), default=0) > reached + 3, run.output)


@pytest.mark.slow
def test_all_that_was_acknowledged_outlives_the_leader_and_its_disk(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT).start_all()
    pool.add("abc")
    job = pool.submit("--min 1 --max 1 --backoff 0 --blacklist-after 0 --env API_KEY=hunter2")
    os.kill(job.running()["ranks"][0]["pid"], signal.SIGKILL)
    before = job.running(generation=1)
    run = pool.spawn("run", "--min", 1, "--max", 1, "sh", "-c", COUNT)
    counts_on(run)
    waiter = pool.spawn("wait", 2)
    idle = next(host["name"] for host in pool.status()["hosts"] if not host["slots_used"])
    pool.do("drain", idle)
    cancelled, scaled = pool.submit("--min 8"), pool.submit("--min 8 --max 8")
    pool.do("cancel", cancelled.id)
    pool.do("scale", scaled.id, "--min", 7, "--max", 9)

    group.destroy(0)
    # As the end of its lease would. The long tests wait for that.
    etcd.ask("kv/deleterange", key=encode("/muster/muster/leader"))
    group.leader(but=0)
    after = job.running()
    for key in "generation", "resets", "failures":
        assert after[key] == before[key]
    assert after["last_failure"]["kind"] == "signal"
    assert len(after["generations"]) == len(before["generations"]) == 2
    assert job.pids() == [before["ranks"][0]["pid"]]
    assert cancelled.status()["state"] == "cancelled"
    assert (scaled.status()["min"], scaled.status()["max"]) == (7, 9)
    pool.host_becomes(idle, "drained")

    os.kill(job.pids()[0], signal.SIGKILL)
    job.running(generation=2)
    counts_on(run)
    (pool.dir / "done").touch()
    assert (run.wait(), waiter.wait()) == (0, 0)
    assert GAP in run.output()
    assert "journal_behind" not in pool.do("events", "--json")

    stored = etcd.contents()
    assert all(key.startswith("/muster/muster/") for key in stored)
    assert not any(b"hunter2" in value or b"sleep" in value for value in stored.values())


def test_a_leader_that_is_stopped_hands_over_every_line(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT, "--http", "127.0.0.1:0").start_all()
    sites = [each.says(r"dashboard at http://(\S+)/;")[1] for each in group.processes]

    def get(index, path):
        credential = (group.state_dir(index) / "http-token").read_text().strip()
        return exchange(sites[index], "GET", path, {"Authorization": f"Bearer {credential}"})

    assert [get(i, "/healthz").text for i in (0, 1)] == ["leader\n", "standby\n"]
    assert f'href="http://{sites[0]}/"' in get(1, "/").text
    assert get(1, "/api/v1/pool").status == 503
    assert "\nmuster_leader 0\n" in get(1, "/metrics").text
    until(lambda: "\nmuster_standbys 1\n" in get(0, "/metrics").text)
    pool.do("status", "--coordinator", group.addresses[1])

    pool.agent("a")
    run = pool.spawn("run", "--min", 1, "sh", "-c", COUNT)
    counts_on(run)
    group.processes[0].signal(signal.SIGTERM)
    assert group.processes[0].wait() == 0
    counts_on(run)
    assert get(1, "/healthz").text == "leader\n"
    assert "\nmuster_leader 1\n" in get(1, "/metrics").text
    (pool.dir / "done").touch()
    assert run.wait() == 0
    for output in run.output(), pool.do("logs", 1):
        last = int(re.search(r"last (\d+)", output)[1])
        assert numbers(output) == list(range(1, last + 1))
        assert GAP not in output


@pytest.mark.long
def test_a_leader_that_was_frozen_acknowledges_nothing(pool, etcd):
    group = Coordinators(pool, etcd.urls).start_all()
    agent = pool.agent("a", slots=2)
    job = pool.submit("--min 1 --max 1", COUNT)
    pids = pids_in(job.running())
    old = group.leader()
    group.freeze(old)
    stale = pool.spawn("submit", "--coordinator", group.addresses[old], "--min", 1, "true")
    new = group.leader(but=old)
    agent.says(f"joined {group.addresses[new]}")
    later = pool.submit("--min 1 --max 1", "echo once >>ran")
    assert later.wait() == 0

    group.thaw(old)
    group.processes[old].says("no longer the leader: its lease was not renewed")
    # Unless it has given up by now, it is sent on. The old leader would have given out id 2 again.
    if stale.wait() == 0:
        assert (later.id, stale.output().split()[-1]) == ("2", "3")
        pool.do("wait", 3)
    assert "job 2" not in group.processes[old].output()
    assert pids_in(job.running(generation=0)) == pids
    (pool.dir / "done").touch()
    assert job.wait() == 0
    assert (pool.dir / "ran").read_text() == "once\n"
    until(lambda: group.log_files(0) == group.log_files(1))


@pytest.mark.long
def test_without_a_quorum_ranks_go_on_and_changes_are_refused(pool, etcd):
    group = Coordinators(pool, etcd.urls).start_all()
    pool.add("ab")
    job = pool.submit("--min 2")
    pids = pids_in(job.running())
    etcd.members[0].kill()
    assert pool.submit("--min 9").id == "2"
    etcd.members[1].kill()
    until(lambda: not group.leads(0) and not group.leads(1))
    for request in ("submit", "--min", 1, "true"), ("cancel", job.id):
        refused = pool.muster(*request)
        assert refused.returncode == 1 and "no quorum" in refused.stderr, refused.stderr
    assert all(map(is_alive, pids))

    etcd.start(0)
    group.leader()
    assert pids_in(job.running(generation=0)) == pids
    assert pool.submit("--min 9").id == "3"


@pytest.mark.long
def test_a_leader_that_is_cut_off_from_etcd_renews_no_lease(pool, etcd):
    with Forwarder(etcd.addresses[0]) as path:
        flags = "--host-timeout", "4s", "--lease", "6s"
        group = Coordinators(pool, [f"http://{path.address}"], *flags, count=1).start_all()
        pool.agent("a")
        pid = pool.submit("--min 1").running()["ranks"][0]["pid"]
        path.cut(stay_closed=True)
        group.processes[0].says("no longer the leader")
        until(lambda: not is_alive(pid))


@pytest.mark.long
def test_a_leader_that_is_cut_off_from_its_agents_makes_way(pool, etcd):
    group = Coordinators(pool, etcd.urls).start_all()
    with Forwarder(group.addresses[0]) as path:
        pool.add("ab", "--coordinator", f"{path.address},{group.addresses[1]}")
        job = pool.submit("--min 1 --max 2")
        pids = pids_in(job.running(world=2))
        path.cut(stay_closed=True)
        group.processes[0].says("no longer the leader: no host can reach it")
        for agent in pool.agents.values():
            agent.says(f"joined {group.addresses[1]}")
        assert pids_in(job.running(generation=0)) == pids
        assert "host_lost" not in pool.do("events", "--json")


@pytest.mark.long
def test_a_standby_that_comes_late_gets_the_old_logs_and_loses_removed_ones(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT)
    group.start(0).says("leads")
    pool.agent("a")
    jobs = [pool.submit("--min 1", f"seq {count}") for count in (300_000, 3)]
    assert [job.wait() for job in jobs] == [0, 0]
    logs = jobs[0].logs()
    group.start(1)
    until(lambda: group.log_files(0) == group.log_files(1))
    pool.do("rm", jobs[1].id)
    until(lambda: not (group.state_dir(1) / "jobs/2").exists())
    group.processes[0].stop()
    group.leader(but=0)
    assert jobs[0].logs() == logs
