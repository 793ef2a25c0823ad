"""What failures cost: the job's count, resets, and a host's cooldown."""

import re
import signal

import pytest
from hosts_support import FAILS_ON_DEMAND, blacklisted, fail_on, failure_of, publish

FAILS_ON_B = "[ $MUSTER_HOST = b ] && exit 7; until [ -e done ]; do sleep 0.05; done"


def test_one_failure_restarts_everyone_and_the_second_blacklists(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --cooldown 1h:1h --backoff 0", FAILS_ON_DEMAND)
    job.running(world=2)

    status = fail_on(job, "b")
    assert (status["failures"], blacklisted(status)) == (1, [])
    job.running(world=2, generation=1)
    status = fail_on(job, "b")
    assert (status["failures"], blacklisted(status)) == (2, ["b"])
    job.running(world=1, generation=2)

    assert job.hosts() == ["a"]
    other = pool.submit("--min 1")
    other.running()
    assert other.hosts() == ["b"]


def test_a_host_that_failed_once_is_back_after_its_cooldown(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --blacklist-after 1 --cooldown 2s:2s", FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")

    job.says("host b is excluded for 2s")
    job.says("host b may work again")
    job.says("so 1 failure no longer counts")
    status = job.running(world=2)
    assert (status["failures"], status["blacklist"]) == (0, [])


def test_a_blacklist_outlasts_the_agent(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --blacklist-after 1 --cooldown 1h:1h", FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")
    pool.agents["b"].stop()
    pool.agent("b")

    assert blacklisted(job.running(world=1, generation=1)) == ["b"]


def test_a_bug_on_every_host_blacklists_nobody(pool):
    pool.add("abc")
    # Each has its error in writing before any exits, however unevenly they are scheduled.
    job = pool.submit(
        "--min 3 --max-failures 2 --blacklist-after 1 --backoff 0",
        """echo '{"message": "no such dataset"}' > $TORCHELASTIC_ERROR_FILE
        touch raised-$MUSTER_GENERATION-$RANK
        until [ $(ls raised-$MUSTER_GENERATION-* | wc -l) = 3 ]; do sleep 0.02; done; exit 9""",
    )

    assert job.wait() == 9
    status = job.status()
    assert (status["generation"], status["failures"]) == (2, 3)
    assert "ranks failed on 3 hosts in all; that is failure 3, and --max" in status["detail"]
    assert "is excluded" not in job.logs()


def test_a_job_waits_while_every_host_is_blacklisted(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --blacklist-after 1 --cooldown 1h:1h", FAILS_ON_DEMAND)
    job.running(world=2)
    fail_on(job, "b")
    status = fail_on(job, "a")

    assert (status["state"], sorted(blacklisted(status))) == ("waiting", ["a", "b"])
    assert re.search("a is blacklisted for another .*; b is blacklisted for", status["detail"])
    pool.agent("c")
    job.running(world=1)


def test_a_cooldown_that_will_restore_the_minimum_stops_the_timeout(pool):
    pool.agent("a")
    job = pool.submit(
        "--min 1 --blacklist-after 1 --cooldown 2s:2s --elastic-timeout 500ms",
        "[ $MUSTER_GENERATION = 1 ]",
    )

    assert job.wait() == 0
    assert "host a is excluded for 2s" in job.logs()


def test_cooldowns_double_up_to_their_bound(pool):
    pool.agent("a")
    job = pool.submit(
        "--min 1 --blacklist-after 1 --cooldown 40ms:900ms --max-failures 5 --backoff 0",
        "[ $MUSTER_GENERATION = 5 ]",
    )

    assert job.wait() == 0
    *doubling, last = map(int, re.findall(r"host a is excluded for (\d+)ms", job.logs()))
    assert [cooldown // 40 for cooldown in doubling] == [2, 4, 8, 16]
    assert last == 900


@pytest.mark.slow
def test_with_default_settings_a_host_that_always_fails_does_not_end_the_job(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2", FAILS_ON_B)

    # By then it has failed twice, been excluded, come back and failed again.
    job.says("host b is excluded for .*, having been blamed 3 times")
    assert job.running(world=1)["failures"] == 1
    (pool.dir / "done").touch()
    assert job.wait() == 0


def test_a_flaky_host_may_fail_more_often_than_max_failures(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --cooldown 1s:1s --backoff 0", FAILS_ON_B)

    status = job.until(lambda status: any(entry["blames"] >= 5 for entry in status["blacklist"]))
    assert status["failures"] <= 2
    pool.do("drain", "b")
    (pool.dir / "done").touch()
    assert job.wait() == 0


def test_the_reset_limit_counts_resets_of_every_cause(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --settle 0 --reset-limit 2", FAILS_ON_DEMAND)
    job.running(world=2, generation=0)
    pool.do("drain", "b")
    job.running(world=1)
    fail_on(job, "a")
    job.running(generation=2)
    # Growth is not worth the job's life, so it is passed over.
    pool.do("undrain", "b")
    assert job.running(world=1)["generation"] == 2
    publish(pool.dir / "fail-2-0", "5")

    assert job.wait() == 5
    assert job.status()["detail"].endswith("--reset-limit 2 allows no more resets")


def test_drains_cost_nothing_and_the_second_crash_ends_the_job(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --max-failures 1", FAILS_ON_DEMAND)
    job.running(world=2)
    for _ in range(5):
        pool.do("drain", "b")
        job.running(world=1)
        pool.do("undrain", "b")
        status = job.running(world=2)
    assert (status["generation"], status["failures"]) == (10, 0)

    assert fail_on(job, "a")["ended_at"] is None
    fail_on(job, "b")
    assert job.wait() == 7


def test_a_fatal_exit_code_ends_the_job_at_the_first_attempt(pool):
    pool.add("ab")
    job = pool.submit("--min 2 --max-failures 10 --fatal-exit-code 42", FAILS_ON_DEMAND)
    fail_on(job, "b", code=42)

    assert job.wait() == 42
    status = job.status()
    assert status["generation"] == 0
    assert status["detail"] == (
        "rank 1 on b exited with code 42 (told to fail); that is its --fatal-exit-code"
    )
    assert [rank["state"] for rank in status["ranks"]] == ["exited"] * 2


def test_a_lost_host_is_blamed_but_costs_no_failure(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --max-failures 0 --blacklist-after 1 --cooldown 1h:1h")
    job.running(world=2)
    pool.agents["b"].signal(signal.SIGKILL)

    status = failure_of(job, 0)
    assert (status["failures"], blacklisted(status)) == (0, ["b"])


def test_a_bug_that_follows_a_rank_from_host_to_host_ends_the_job(pool):
    pool.add("abc")
    program = "[ $RANK = 0 ] || exec sleep 600; sleep 0.3; exit 3"
    job = pool.submit("--min 2 --blacklist-after 1 --cooldown 10ms:20ms --backoff 0", program)

    assert job.wait() == 3


def test_a_signal_that_an_operator_sent_is_not_held_against_the_host(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --blacklist-after 1")
    job.running()
    pool.do("signal", job.id, "USR1")

    status = job.running(generation=1)
    assert status["last_failure"]["summary"].endswith("SIGUSR1, from 'muster signal'")
    assert status["blacklist"] == []


@pytest.mark.slow
def test_a_traceback_that_a_quiet_rank_got_over_is_no_evidence(pool):
    pool.add("ab")
    caught = "printf 'Traceback (most recent call last):\\nImportError: optional\\n'; touch caught"
    program = f"""[ $RANK = 1 ] || {{ {caught}; exec sleep 600; }}
        until [ -e caught ]; do sleep 0.1; done; sleep 7; exit 3"""
    job = pool.submit("--min 2 --max-failures 0", program)

    assert job.wait() == 3
    assert job.status()["last_failure"]["blames_host"]
