"""Coordinators, agents and commands that were given too little, or the wrong thing."""

import pytest
from etcd_support import Coordinators, Etcd, pids_in
from http_support import exchange
from pool import until

pytestmark = pytest.mark.long

# No leader is replaced unless it is stopped.
PATIENT = "--leader-timeout", "2m"


def test_the_address_of_one_standby_leads_to_the_leader(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT).start_all()
    pool.env["MUSTER_COORDINATOR"] = group.addresses[1]
    pool.agent("a").says("name them all in --coordinator")
    job = pool.submit("--min 1")
    pids = pids_in(job.running())
    waiter = pool.spawn("wait", job.id)
    for index in 0, 1:
        group.processes[index].stop()
        group.leader(but=index)
        group.start(index).says(" leads$")
        pool.host_becomes("a", "ready")
        assert pids_in(job.running(generation=0)) == pids
    assert len(pool.status()["jobs"]) == 1
    pool.do("cancel", job.id)
    assert waiter.wait() == job.wait()
    pool.agents["a"].kill()
    group.processes[0].says("host a was lost: its agent died")


def test_a_leader_that_a_standby_names_in_vain_is_explained(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT)
    group.start(0, "--advertise-addr", "127.0.0.10").says(" leads$")
    group.start(1).says(" leads$")
    refused = pool.muster("submit", "--coordinator", group.addresses[1], "--min", 1, "true")
    assert refused.returncode == 1
    assert "the leader cannot be reached: nothing listens at 127.0.0.10:" in refused.stderr
    assert "may or may not" not in refused.stderr


@pytest.mark.parametrize("has_etcd", [True, False])
def test_agents_do_not_leave_for_the_leader_of_another_pool(pool, etcd, has_etcd):
    group = Coordinators(pool, etcd.urls, count=3)
    for index in 0, 1:
        group.start(index).says(" leads$")
    agent = pool.agent("a")
    if has_etcd:
        stranger = group.start(2, "--pool", "mistyped")
    else:
        stranger = pool.spawn("coordinator", "--listen", group.addresses[2])
    agent.says(f"{group.addresses[2]} leads another pool")
    group.processes[0].kill()
    agent.says(f"joined {group.addresses[1]}")
    assert "joined" not in stranger.output()


def test_the_state_directory_of_a_standby_is_refused_without_etcd(pool, etcd):
    group = Coordinators(pool, etcd.urls)
    group.start(0).says(" leads$")
    group.processes[0].stop()
    refused = pool.spawn(
        "coordinator", "--listen", "127.0.0.1:0", "--state-dir", group.state_dir(0)
    )
    refused.says("is in etcd; give --etcd")
    assert refused.wait() == 1
    assert not (group.state_dir(0) / "journal.db").exists()


def test_the_last_copy_of_a_journal_is_not_replaced_by_an_empty_one(pool):
    with Etcd(pool.dir, size=1) as etcd:
        group = Coordinators(pool, etcd.urls)
        group.start(0).says(" leads$")
        queued = pool.submit("--min 9")
        group.processes[0].stop()
        etcd.__exit__()
        etcd.start(0)
        saved = group.start(0).says(r"etcd has no journal.* rename (\S+) to journal.db")[1]
        group.processes[0].stop()
        (pool.dir / saved).rename(group.state_dir(0) / "journal.db")
        group.start(0).says(" leads$")
        assert queued.status()["min"] == 9
        group.processes[0].stop()


def test_a_standby_that_is_frozen_is_not_counted(pool, etcd):
    group = Coordinators(pool, etcd.urls, *PATIENT, "--http", "127.0.0.1:0").start_all()
    site = group.processes[0].says(r"dashboard at http://(\S+)/;")[1]
    credential = (group.state_dir(0) / "http-token").read_text().strip()

    def counts(standbys):
        metrics = exchange(site, "GET", "/metrics", {"Authorization": f"Bearer {credential}"})
        return f"\nmuster_standbys {standbys}\n" in metrics.text

    until(lambda: counts(1))
    group.freeze(1)
    until(lambda: counts(0))
    group.thaw(1)
    until(lambda: counts(1))
