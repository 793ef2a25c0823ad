"""Hangs of ranks that do not recover in place."""

import os
import signal

from watchdog_support import first_failure, submit


def test_the_first_to_go_quiet_is_named_with_its_stack_after_a_slow_start(pool):
    pool.add("abc")
    job = submit(
        pool,
        "--min 3 --hang-timeout 2s --blacklist-after 1 --cooldown 1h:1h",
        """
time.sleep(3)
for step in itertools.count():
    muster.heartbeat(step)
    if is_first and rank == 2 and step == 5:
        stall()
    time.sleep(0.05)
""",
    )

    failure = first_failure(job)
    assert (failure["kind"], failure["rank"], failure["host"]) == ("hang", 2, "c")
    assert "after step 5" in failure["summary"]
    assert "in stall" in failure["message"]
    assert [entry["host"] for entry in job.status()["blacklist"]] == ["c"]


def test_when_all_are_quiet_the_one_furthest_behind_is_named(pool):
    pool.add("abc")
    job = submit(
        pool,
        "--min 3 --hang-timeout 1s",
        """
open(f"started-{rank}", "w").close()
while not all(os.path.exists(f"started-{other}") for other in range(3)):
    time.sleep(0.01)
muster.heartbeat(7 if rank == 1 else 8)
stall()
""",
    )

    failure = first_failure(job)
    assert failure["rank"] == 1 and "furthest behind" in failure["summary"]
    job.running(generation=1)


def test_a_rank_that_never_beats_has_its_own_allowance(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --hang-timeout 100ms --startup-timeout 1s --max-failures 0")

    assert job.wait() == 1
    assert "hung: no heartbeat in the" in job.status()["detail"]


def test_one_ranks_pause_excuses_those_that_wait_for_it(pool):
    pool.add("ab")
    job = submit(
        pool,
        "--min 2 --hang-timeout 1s --max-failures 0",
        """
if rank == 0:
    with muster.pause_watch():
        muster.heartbeat(0)
        while not os.path.exists("waiting"):
            time.sleep(0.05)
        time.sleep(4)
        open("evaluated", "w").close()
        while not os.path.exists("over"):
            time.sleep(0.05)
else:
    muster.heartbeat(0)
    open("waiting", "w").close()
    while not os.path.exists("evaluated"):
        time.sleep(0.05)
    muster.heartbeat(1)
    open("over", "w").close()
""",
    )

    assert job.wait() == 0


def test_a_stopped_rank_of_a_silent_unmodified_job_is_named(pool):
    pool.add("abc")
    program = "echo up; until [ -e hush ]; do echo on; sleep 0.1; done; exec sleep 600"
    job = pool.submit("--min 3 --silence-timeout 2s --startup-timeout 1m", program)
    os.killpg(job.running()["ranks"][1]["pid"], signal.SIGSTOP)
    assert job.status()["last_failure"] is None
    (pool.dir / "hush").touch()

    failure = first_failure(job)
    assert (failure["kind"], failure["rank"], failure["blames_host"]) == ("hang", 1, True)
    assert "printed nothing for 2s, and its process is stopped" in failure["summary"]


def test_ranks_that_look_alike_put_no_host_on_the_blacklist(pool):
    pool.add("ab")
    job = pool.submit("--min 2 --silence-timeout 2s --blacklist-after 1", ["sleep", "600"])

    failure = first_failure(job)
    assert "this one is a guess" in failure["summary"]
    assert not failure["blames_host"]


def test_no_pause_excuses_a_stopped_rank(pool):
    pool.add("ab")
    job = submit(
        pool,
        "--min 2 --hang-timeout 1s",
        """
muster.heartbeat(0)
if rank == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
muster.end_watch()
stall()
""",
    )

    assert first_failure(job)["rank"] == 0
