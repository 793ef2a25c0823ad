"""Planned resets warn first: growth, drains, preemption and signals."""

import re
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hosts_support import publish, read_json_when_written, read_when_written
from pool import is_alive, until

SAVER = [sys.executable, Path(__file__).with_name("hosts_saving_rank.py")]
ELASTIC = "--min 1 --max 2 --settle 0 --max-failures 0 --blacklist-after 1"
STARTED = "touch started-$MUSTER_GENERATION-$RANK"
STUBBORN = f"trap '' TERM; {STARTED}; exec sleep 600"


def listening(job, world):
    """Waits until each rank is ready for signals, and returns the generation."""
    generation = job.running(world=world)["generation"]
    for rank in range(world):
        until((job.pool.dir / f"started-{generation}-{rank}").exists)
    return generation


def notice(pool, generation, rank):
    return read_json_when_written(pool.dir / f"notice-{generation}-{rank}")


def preemptible_agent(pool, name):
    """It is warned while the file `warning` exists, whose text is the time left."""
    return pool.agent(name, "--preemption-check", "cat warning", "--preemption-interval", "50ms")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR2"])
def test_ranks_learn_the_reason_and_the_deadline_and_lose_no_step(pool, name):
    pool.agent("a")
    job = pool.submit(f"{ELASTIC} --grace 1h --notice-signal {name}", [*SAVER, name])
    listening(job, world=1)
    pool.agent("b")
    listening(job, world=2)
    assert notice(pool, 0, 0)["reason"] == "host b joined"

    before = time.time()
    pool.do("drain", "b", "--deadline", "5m")
    listening(job, world=1)
    for rank in 0, 1:
        told = notice(pool, 1, rank)
        assert (told["reason"], told["generation"]) == ("host b was drained", 1)
        assert before + 299 <= told["deadline_unix"] <= time.time() + 301
        deadline = datetime.fromisoformat(told["deadline"]).timestamp()
        assert deadline == pytest.approx(told["deadline_unix"], abs=1)

    job.says(rf"step {(pool.dir / 'checkpoint').read_text()}$")
    steps = list(map(int, re.findall(r"step (\d+)$", job.logs(), re.MULTILINE)))
    assert steps == list(range(len(steps)))


def test_a_leaving_agent_waits_for_its_ranks_to_save_and_no_longer(pool):
    agent = pool.agent("a", slots=2)
    job = pool.submit(
        "--min 2 --grace 1h",
        f"""trap 'touch saving-$RANK; until [ -e slow-disk ]; do sleep 0.05; done
                  echo whole > saved-$RANK; exit 0' TERM
            {STARTED}; while :; do sleep 0.05; done""",
    )
    listening(job, world=2)
    agent.signal(signal.SIGTERM)
    until(lambda: len(list(pool.dir.glob("saving-*"))) == 2)
    assert pool.host("a")["state"] == "draining"
    (pool.dir / "slow-disk").touch()

    assert agent.wait() == 0
    assert [(pool.dir / f"saved-{rank}").read_text() for rank in (0, 1)] == ["whole\n"] * 2
    # An exit 0 after a notice does not mean that the work is done.
    assert job.until(lambda status: status["state"] == "waiting")["failures"] == 0


@pytest.mark.parametrize(
    ("grace", "drain_flags"), [("2s", []), ("1h", ["--deadline", "2s"])], ids=["grace", "deadline"]
)
def test_a_stubborn_rank_gets_its_time_and_is_then_killed(pool, grace, drain_flags):
    pool.add("ab")
    job = pool.submit(f"{ELASTIC} --grace {grace}", STUBBORN)
    listening(job, world=2)
    pids, began = job.pids(), time.monotonic()
    pool.do("drain", "b", *drain_flags)

    until(lambda: not all(map(is_alive, pids)))
    assert time.monotonic() - began >= 1.9
    assert job.running(world=1)["last_failure"] is None
    pool.do("signal", job.id, "KILL")  # Or closing the pool would wait for them.


def test_a_second_signal_ends_the_grace(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --grace 1h", STUBBORN)
    listening(job, world=1)
    (pid,) = job.pids()
    agent.signal(signal.SIGTERM)
    pool.host_becomes("a", "draining")
    agent.signal(signal.SIGTERM)

    agent.wait()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize("form", ["duration", "time"])
def test_preemption_drains_a_host_with_a_deadline_that_ranks_can_read(pool, form):
    pool.agent("a")
    preemptible_agent(pool, "b")
    job = pool.submit(f"{ELASTIC} --grace 1h", [*SAVER, "SIGTERM"])
    listening(job, world=2)
    deadline = time.time() + 600
    moment = datetime.fromtimestamp(deadline, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    publish(pool.dir / "warning", "10m\n" if form == "duration" else moment)

    status = job.running(world=1)
    assert (status["last_failure"], status["blacklist"]) == (None, [])
    assert pool.host("b")["state"] == "drained"
    for rank in 0, 1:
        told = notice(pool, 0, rank)
        assert told["reason"] == "host b is being preempted"
        assert deadline - 2 <= told["deadline_unix"] <= time.time() + 601


def test_a_preempted_host_that_vanishes_during_the_grace_is_not_blamed(pool):
    pool.agent("a")
    agent = preemptible_agent(pool, "b")
    job = pool.submit(
        f"{ELASTIC} --grace 1h", f"[ $MUSTER_HOST = b ] && trap '' TERM; {STARTED}; exec sleep 600"
    )
    listening(job, world=2)
    publish(pool.dir / "warning", "1h\n")
    job.until(lambda status: status["detail"].startswith("stopping"))
    agent.kill()

    status = job.running(world=1)
    assert (status["failures"], status["blacklist"]) == (0, [])


def test_a_later_warning_can_bring_the_deadline_forward(pool):
    preemptible_agent(pool, "a")
    job = pool.submit("--min 1 --grace 1h", STUBBORN)
    listening(job, world=1)
    publish(pool.dir / "warning", "1h\n")
    pool.host_becomes("a", "draining")
    publish(pool.dir / "warning", "100ms\n")

    pool.host_becomes("a", "drained")


def test_a_host_that_outlives_its_preemption_warning_comes_back(pool):
    preemptible_agent(pool, "a")
    publish(pool.dir / "warning", "100ms\n")
    pool.host_becomes("a", "drained")
    (pool.dir / "warning").unlink()

    pool.host_becomes("a", "ready")


def test_a_deadline_holds_until_the_coordinator_hears_that_it_has_lapsed(pool):
    agent = preemptible_agent(pool, "a")
    job = pool.submit("--min 1")
    pid = job.running()["ranks"][0]["pid"]
    pool.coordinator.signal(signal.SIGSTOP)
    publish(pool.dir / "warning", "100ms\n")
    agent.says("host a .*preempted")
    (pool.dir / "warning").unlink()
    agent.says("stays after all")

    until(lambda: not is_alive(pid))
    pool.coordinator.signal(signal.SIGCONT)
    assert job.running(generation=1)["failures"] == 0


def test_a_broken_preemption_check_is_reported_and_drains_nothing(pool):
    agent = pool.agent("a", "--preemption-check", "./no-such-check")

    agent.says("--preemption-check exited with code 127")
    assert pool.host("a")["state"] == "ready"


def test_signals_reach_each_rank_once_and_restart_nothing(pool):
    agent = pool.agent("a", slots=2)
    job = pool.submit(
        "--min 2",
        f"""for s in USR1 USR2 HUP; do trap "echo $s >> heard-$RANK" $s; done
            {STARTED}; while :; do sleep 0.05; done""",
    )
    listening(job, world=2)

    def heard(*names):
        files = [pool.dir / f"heard-{rank}" for rank in (0, 1)]
        until(lambda: all(read_when_written(file).split() == list(names) for file in files))

    agent.signal(signal.SIGUSR1)
    heard("USR1")
    agent.signal(signal.SIGUSR2)
    heard("USR1", "USR2")
    pool.do("signal", job.id, "HUP")
    heard("USR1", "USR2", "HUP")
    assert job.running()["generation"] == 0
    assert pool.host("a")["state"] == "ready"


def test_the_drain_signal_is_not_passed_on(pool):
    pool.agent("a")
    agent = pool.agent("b", "--drain-signal", "USR1")
    # A rank that got SIGUSR1 would die of it, and write no notice.
    job = pool.submit(ELASTIC, [*SAVER, "SIGTERM"])
    listening(job, world=2)
    agent.signal(signal.SIGUSR1)

    assert agent.wait() == 0
    assert notice(pool, 0, 1)["reason"] == "host b is leaving on SIGUSR1"
    assert job.running(world=1)["last_failure"] is None


def test_growth_can_wait_for_a_checkpoint(pool):
    pool.agent("a")
    (pool.dir / "model.pt").write_text("from an earlier run")
    job = pool.submit(f"{ELASTIC} --grow after:model.pt")
    job.running(world=1)
    pool.agent("b")
    status = job.until(lambda status: status["detail"] == "will grow after its next checkpoint")
    assert status["generation"] == 0

    def grows_after_a_save():
        publish(pool.dir / "model.pt", "weights")
        time.sleep(0.5)
        return job.status()["generation"] == 1

    until(grows_after_a_save)
    job.running(world=2)


def test_a_job_that_never_grows_still_replaces_a_host(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --max 2 --settle 0 --grow never")
    job.running(world=1)
    pool.agent("b")
    assert (job.running()["generation"], pool.host("b")["slots_used"]) == (0, 0)
    pool.do("drain", "a")

    job.running(generation=1)
    assert job.hosts() == ["b"]
