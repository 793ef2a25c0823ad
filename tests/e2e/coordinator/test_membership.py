"""Jobs on a pool whose hosts come and go."""

import signal

import pytest
from pool import is_alive, until


def test_a_job_grows_and_shrinks_at_no_cost(pool):
    a = pool.agent("a")
    job = pool.submit("--min 1 --max 2 --settle 0 --max-failures 0 --blacklist-after 1")
    job.running(world=1)
    pool.agent("b")
    job.running(world=2)

    pool.agents["b"].signal(signal.SIGTERM)
    assert pool.agents["b"].wait() == 0
    job.running(world=1)
    assert pool.host("b")["state"] == "absent"
    pool.agent("b")
    status = job.running(world=2)

    assert (status["generation"], status["failures"], status["blacklist"]) == (3, 0, [])
    assert status["last_failure"] is None
    assert a.popen.poll() is None
    job.says(r"^muster: reset 2: host b is leaving on SIGTERM; 2 -> 1 rank in \S+, on a$")


def test_a_job_without_a_range_keeps_its_size(pool):
    pool.add("ab")
    job = pool.submit("--min 2")
    pids = [rank["pid"] for rank in job.running(world=2)["ranks"]]
    pool.agent("c")

    assert pool.host("c")["slots_used"] == 0
    assert job.running(world=2, generation=0) and job.pids() == pids


def test_arrivals_within_the_settle_time_share_one_reset(pool):
    pool.add("ab", slots=2)
    job = pool.submit("--min 4 --max 4 --settle 1h")
    job.running(world=4)
    pool.do("scale", job.id, "--max", 6)
    pool.agent("c")
    assert job.status()["generation"] == 0
    pool.agent("d")

    assert job.running(world=6)["generation"] == 1


def test_a_killed_agent_is_noticed_without_a_timeout(pool):
    pool.start("--host-timeout", "1h")
    pool.add("ab")
    job = pool.submit("--min 1 --max 2")
    lost_pid = job.running(world=2)["ranks"][0]["pid"]
    pool.agents["a"].kill()

    status = job.running(world=1)
    assert job.hosts() == ["b"]
    assert not is_alive(lost_pid)
    assert status["failures"] == 0
    assert (status["last_failure"]["kind"], status["last_failure"]["host"]) == ("host_lost", "a")
    assert pool.host("a")["state"] == "lost"


def test_a_thawed_host_stops_its_old_ranks_before_it_joins_again(pool):
    pool.start("--host-timeout", "2s")
    pool.add("ab")
    # A rank that found its host's lock still held would fail the job.
    job = pool.submit(
        "--min 1 --max 2 --settle 0 --max-failures 0", "flock -n $MUSTER_HOST sleep 600"
    )
    old_pid = job.running(world=2)["ranks"][1]["pid"]
    pool.agents["b"].signal(signal.SIGSTOP)
    job.running(world=1)
    assert is_alive(old_pid)
    pool.agents["b"].signal(signal.SIGCONT)

    job.running(world=2, generation=2)
    assert not is_alive(old_pid)


def test_survivors_keep_their_ranks_and_a_spare_fills_the_gap(pool):
    pool.add("cadb")
    job = pool.submit("--min 4")
    job.running(world=4)
    assert job.hosts() == list("abcd")
    pool.agent("aa")

    pool.do("signal", job.id, "KILL")
    job.running(generation=1)
    assert job.hosts() == list("abcd")
    pool.agents["c"].kill()
    job.running(generation=2)
    assert job.hosts() == ["a", "b", "aa", "d"]


def test_rank_0_goes_to_a_survivor(pool):
    pool.add("bc")
    job = pool.submit("--min 2")
    job.running()
    pool.agent("a")
    pool.agents["b"].kill()

    job.running(generation=1)
    assert job.hosts() == ["c", "a"]


def test_sizes_are_multiples_and_the_rest_are_spares(pool):
    pool.add("abc")
    job = pool.submit(
        "--min 2 --max 4 --multiple-of 2 --settle 0", "until [ -e done ]; do sleep 0.05; done"
    )
    job.running(world=2, generation=0)
    pool.agent("d")
    job.running(world=4, generation=1)
    pool.agent("e")
    assert job.status()["generation"] == 1
    pool.agents["b"].kill()
    job.running(world=4, generation=2)
    assert "e" in job.hosts()
    pool.agent("f")

    (pool.dir / "done").touch()
    assert job.wait() == 0
    assert job.status()["generation"] == 2


def test_whole_hosts_of_different_sizes(pool):
    pool.agent("a", slots=3)
    pool.agent("b", slots=1)
    pool.agent("c", slots=2)
    job = pool.submit("--hosts 2")

    job.running(world=4)
    assert job.hosts() == list("aaab")


def test_a_job_says_what_it_lacks_and_then_times_out(pool):
    pool.add("ab")
    job = pool.submit("--min 3 --elastic-timeout 1s")

    assert job.wait() == 1
    assert "waiting: needs 3 slots, has 2 (a, b), lacks 1" in job.logs()
    assert job.status()["detail"] == (
        "gave up after 1s (--elastic-timeout): needs 3 slots, has 2 (a, b), lacks 1"
    )


def test_a_job_below_its_minimum_resumes_when_a_host_comes(pool):
    pool.add("ab")
    job = pool.submit("--min 2")
    job.running()
    pool.agents["b"].kill()
    status = job.until(lambda status: status["state"] == "waiting")
    assert "b was lost" in status["detail"]
    pool.agent("c")

    job.running(world=2, generation=1)


def test_jobs_run_side_by_side_and_the_third_queues(pool):
    pool.agent("a", slots=2)
    first, second, third = (pool.submit("--min 1") for _ in range(3))
    first.running()
    second.running()
    assert (third.status()["state"], third.status()["queue_position"]) == ("queued", 1)
    pool.do("cancel", first.id)

    third.running()
    assert first.wait() == 1
    assert second.status()["generation"] == 0


def test_an_agent_may_start_before_its_coordinator(pool):
    pool.start()
    pool.coordinator.stop()
    agent = pool.spawn("agent", "--name", "a")
    agent.says(f"nothing listens at {pool.address}.*still trying to connect")
    pool.start(listen=pool.address)

    assert until(lambda: pool.host("a"))["state"] == "ready"


@pytest.mark.slow
def test_a_program_that_is_missing_for_a_moment_is_tried_again(pool):
    program = pool.dir / "program"
    program.write_text("#!/bin/sh\nexec sleep 600\n")
    program.chmod(0o755)
    pool.agent("a")
    job = pool.submit("--min 1", [program])
    job.running()
    aside = program.rename(pool.dir / "aside")
    pool.do("signal", job.id, "TERM")
    job.says(" a is excluded: ")
    aside.rename(program)

    job.running()


@pytest.mark.slow
def test_a_host_that_vanishes_after_its_warning_holds_its_job_only_until_the_deadline(pool):
    pool.start("--host-timeout", "2s")
    agent = pool.agent("a", "--preemption-check", "cat warning", "--preemption-interval", "50ms")
    job = pool.submit("--min 1", "trap '' TERM; echo deaf; exec sleep 600")
    job.says("deaf")
    (pid,) = job.pids()
    pool.agent("b")
    (pool.dir / "draft").write_text("4s")
    (pool.dir / "draft").rename(pool.dir / "warning")
    pool.host_becomes("a", "draining")
    agent.signal(signal.SIGSTOP)

    job.running(generation=1)
    assert not is_alive(pid)
