"""A coordinator that lacks the journal or the logs does not make the others lose theirs."""

import sqlite3
from contextlib import closing

import pytest
from etcd_support import Coordinators, Etcd, encode, pids_in
from pool import until

pytestmark = pytest.mark.long


def lose_all(etcd):
    etcd.ask("kv/deleterange", key=encode("/"), range_end=encode("0"))


def test_an_etcd_that_has_lost_all_is_filled_from_the_latest_copy(pool):
    with Etcd(pool.dir, size=1) as etcd:
        group = Coordinators(pool, etcd.urls, "--leader-timeout", "10s").start_all()
        pool.agent("a")
        running = pool.submit("--min 1")
        pids = pids_in(running.running())
        group.freeze(1)
        queued = pool.submit("--min 9")
        group.freeze(0)
        etcd.__exit__()
        etcd.start(0)
        group.thaw(1)
        group.processes[1].says("an election is due")
        group.thaw(0)
        until(lambda: "/muster/muster/image" in etcd.contents())
        assert pids_in(running.running(generation=0)) == pids
        assert queued.status()["min"] == 9


def test_a_standby_fills_etcd_before_a_coordinator_that_was_restarted(pool, etcd):
    group = Coordinators(pool, etcd.urls, count=3).start_all()
    queued = pool.submit("--min 9")
    group.processes[0].stop()
    last = group.leader(but=0)
    group.processes[3 - last].says(f"{group.addresses[last]} leads")
    group.processes[last].kill()
    lose_all(etcd)
    group.start(0)
    assert group.leader() == 3 - last
    assert queued.status()["min"] == 9


def test_a_later_journal_than_the_one_in_etcd_is_kept(pool, etcd):
    group = Coordinators(pool, etcd.urls)
    group.start(0).says("leads")
    for _ in range(10):
        pool.submit("--min 9")
    group.freeze(0)
    lose_all(etcd)
    group.start(1).says("leads")
    group.thaw(0)
    path = group.processes[0].says(r"the later one is kept as (\S+)")[1]
    with closing(sqlite3.connect(path)) as journal:
        assert journal.execute("SELECT count(*) FROM jobs").fetchone() == (10,)


def test_a_standby_that_has_the_logs_is_elected_before_one_that_has_not(pool, etcd):
    group = Coordinators(pool, etcd.urls, count=3)
    group.start(0).says("leads")
    group.start(1)
    pool.agent("a")
    job = pool.submit("--min 1", "echo early")
    assert job.wait() == 0
    until(lambda: group.log_files(0) == group.log_files(1))
    group.processes[0].kill()
    group.start(2)
    assert group.leader(but=0) == 1
    assert "early" in job.logs()


def test_logs_that_the_new_leader_lacks_are_kept(pool, etcd):
    group = Coordinators(pool, etcd.urls)
    group.start(0).says("leads")
    pool.agent("a")
    job = pool.submit("--min 1", "echo early")
    assert job.wait() == 0
    group.processes[0].stop()
    before = group.log_files(0)
    group.start(1).says("leads")
    assert "output may be missing here" in job.logs()

    folder = pool.dir / group.start(0).says(r"they have moved to (\S+)")[1]
    assert before and all((folder / name).read_bytes() == before[name] for name in before)
    until(lambda: group.log_files(0) == group.log_files(1))
