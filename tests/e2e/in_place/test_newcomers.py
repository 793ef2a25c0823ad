"""A job's running ranks, and its size, outlast trouble with the processes and hosts it takes on."""

import os
import signal

from hosts_support import FAILS_ON_DEMAND, blacklisted, fail_on
from pool import until
from puppets import PLANNED, join


def test_a_newcomer_that_never_joins_is_replaced(theatre, pool):
    job, a = theatre.stage(1, "--min 1 --max 2 --settle 0 --startup-timeout 200ms")
    a.do("beat", 1)
    pool.agent("b")

    until(lambda: job.logs().count("did not join the job within --startup-timeout") >= 2)
    status = job.running(world=1)
    assert (status["generation"], status["failures"], job.pids()) == (0, 0, [a.pid])


def test_a_host_that_cannot_start_a_newcomer_keeps_its_ranks(pool):
    program = pool.dir / "program"
    program.write_text("#!/bin/sh\ntouch ran; exec sleep 600\n")
    program.chmod(0o755)
    pool.agent("a", slots=2)
    job = pool.submit("--min 1 --settle 0", [program])
    job.running()
    until((pool.dir / "ran").exists)
    pids = job.pids()
    program.unlink()
    pool.do("scale", job.id, "--max", 2)

    job.says("host a can start no more ranks")
    status = job.status()
    assert (status["state"], status["detail"], job.pids()) == ("running", "", pids)


def test_a_newcomer_that_is_ready_is_not_traded_for_a_slot_that_comes_free(theatre, pool):
    pool.agent("a", slots=2)
    neighbour = pool.submit("--min 1")
    neighbour.running()
    job = pool.submit("--min 1 --max 2 --settle 0", theatre.command)
    first = theatre.next_rank()
    join(first)
    first.do("beat", 1)
    pool.agent("b")
    newcomer = theatre.next_rank()
    newcomer.start("join")
    assert first.await_reset() == PLANNED
    pool.do("cancel", neighbour.id)
    neighbour.wait()

    join(first)
    assert newcomer.joined().world == 2
    assert job.hosts() == ["a", "b"]


def test_a_job_that_cannot_grow_waits_for_a_members_health_check(pool):
    pool.agent("a")
    pool.agent("b", "--health-check", "[ ! -e fail-0-1 ] || sleep 2")
    pool.host_becomes("b", "ready")
    job = pool.submit("--min 1 --max 2 --grow never --settle 1m", FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")

    assert job.running(generation=1)["world_size"] == 2


def test_a_restart_does_not_blacklist_a_forgotten_host_again(pool):
    pool.add("ab")
    flags = "--min 1 --max 2 --grow never --settle 1m --blacklist-after 1 --cooldown 10m:10m"
    job = pool.submit(flags, FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")
    assert blacklisted(job.running(generation=1)) == ["b"]
    pool.coordinator.stop()
    pool.agents["b"].stop()
    pool.start("--host-timeout", "2s", listen=pool.address)
    until(lambda: pool.muster("forget", "b").returncode == 0)
    pool.agent("b")
    pool.do("undrain", "b")  # A command commits the journal.
    pool.coordinator.kill()
    pool.start(listen=pool.address)

    assert blacklisted(job.status()) == []


def test_a_job_waits_for_the_health_check_of_its_only_survivors(theatre, pool):
    pool.agent("b", "--health-check", "[ ! -e slow ] || sleep 2", slots=2)
    job = pool.submit("--min 1 --max 2 --settle 1m", theatre.command)
    first, second = theatre.next_rank(), theatre.next_rank()
    join(first, second)
    pool.agent("a")
    pool.do("scale", job.id, "--max", 3)
    theatre.next_rank()  # It is started on a, and has not joined.
    (pool.dir / "slow").touch()
    os.kill(second.pid, signal.SIGKILL)
    first.await_reset()
    first.start("join")

    assert first.joined()[:2] == (1, 0)
