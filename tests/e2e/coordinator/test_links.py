"""Ranks outlive a broken link or a stopped coordinator, but not the lease."""

import os
import signal
import time

import pytest
from forwarder import Forwarder
from pool import is_alive, placed, until

COUNT = 'i=0; until [ -e done ]; do echo $((i += 1)); sleep 0.002; done; echo "last $i"'


def assert_counted_once_each(output):
    *numbers, last = [line.split("] ")[1] for line in output.splitlines() if "rank 0] " in line]
    assert last == f"last {len(numbers)}"
    assert numbers == [str(i + 1) for i in range(len(numbers))]


def test_a_link_that_breaks_and_returns_restarts_nothing_and_loses_no_line(pool):
    with Forwarder(pool.start().address) as forwarder:
        agent = pool.agent("a", "--coordinator", forwarder.address)
        pool.agent("b")
        job = pool.submit("--min 1 --max 2", COUNT)
        ranks = placed(job.running(world=2))
        for joins in range(2, 7):
            forwarder.cut()
            until(lambda joins=joins: agent.output().count("joined") == joins)

        assert placed(job.running(generation=0)) == ranks
        (pool.dir / "done").touch()
        assert job.wait() == 0
    assert_counted_once_each(job.logs())
    assert job.status()["last_failure"] is None


def test_an_exit_during_an_outage_is_heard_afterwards(pool):
    with Forwarder(pool.start().address) as forwarder:
        pool.agent("a", "--coordinator", forwarder.address)
        job = pool.submit("--min 1", COUNT)
        pid = job.running()["ranks"][0]["pid"]
        forwarder.cut(stay_closed=True)
        pool.host_becomes("a", "lost")
        assert is_alive(pid)
        (pool.dir / "done").touch()
        until(lambda: not is_alive(pid))
        forwarder.reopen()

        assert job.wait() == 0
    assert job.status()["generation"] == 0
    assert_counted_once_each(job.logs())


def test_run_resumes_after_a_lost_connection(pool):
    pool.agent("a")
    with Forwarder(pool.address) as forwarder:
        run = pool.spawn("run", "--coordinator", forwarder.address, "--min", 1, "sh", "-c", COUNT)
        run.says(r"\] 5$")
        for returns in range(1, 4):
            forwarder.cut()
            until(lambda returns=returns: run.output().count("back in touch") == returns)
        forwarder.cut(stay_closed=True)
        (pool.dir / "done").touch()
        pool.do("wait", 1)
        forwarder.reopen()

        assert run.wait() == 0
    assert_counted_once_each(run.output())


def test_a_stopped_coordinator_loses_no_host(pool):
    pool.start("--host-timeout", "2s")
    pool.add("ab")
    job = pool.submit("--min 1 --max 2")
    ranks = placed(job.running(world=2))
    pool.coordinator.signal(signal.SIGSTOP)
    for agent in pool.agents.values():
        agent.says("lost the coordinator")
    pool.coordinator.signal(signal.SIGCONT)
    for agent in pool.agents.values():
        agent.says("(?s)joined.*joined")

    assert placed(job.running(generation=0)) == ranks
    assert "was lost" not in pool.coordinator.output()


def test_ranks_are_killed_when_the_lease_ends(pool):
    pool.start("--host-timeout", "2s", "--lease", "3s")
    agent = pool.agent("a", slots=2)
    job = pool.submit("--min 2 --grace 200ms", "trap '' TERM; echo up $RANK; exec sleep 600")
    job.says("(?s)up.*up")
    pids = job.pids()
    os.kill(pids[0], signal.SIGSTOP)
    killed_at = time.monotonic()
    pool.coordinator.kill()

    until(lambda: not any(map(is_alive, pids)))
    assert time.monotonic() - killed_at > 1
    assert agent.output().count("the lease has ended") == 1
    assert agent.output().count("still trying to connect") <= 2
    pool.start(listen=pool.address)
    pool.host_becomes("a", "ready")


@pytest.mark.slow
def test_the_lease_holds_even_if_the_agent_is_frozen(pool):
    pool.start("--host-timeout", "2s", "--lease", "2s")
    pool.agent("a")
    job = pool.submit("--min 1")
    pid = job.running()["ranks"][0]["pid"]
    pool.agents["a"].signal(signal.SIGSTOP)
    pool.agent("b")

    job.running(generation=1)
    assert not is_alive(pid)


def test_a_cut_off_job_starts_nowhere_else_until_its_host_is_forgotten(pool):
    with Forwarder(pool.start().address) as forwarder:
        pool.agent("a", "--coordinator", forwarder.address)
        job = pool.submit("--min 1")
        pid = job.running()["ranks"][0]["pid"]
        pool.agent("b")
        forwarder.cut(stay_closed=True)
        assert job.until(lambda status: "out of touch" in status["detail"])["generation"] == 0
        pool.do("forget", "a")
        job.running(generation=1)

        forwarder.reopen()
        until(lambda: not is_alive(pid))
