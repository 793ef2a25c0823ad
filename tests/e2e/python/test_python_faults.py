"""Real PyTorch ranks recover in place from each kind of fault."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from pool import is_alive, until
from python_support import COLD, Training, pids_of

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(600)]


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def replaces(training, status, victim):
    """Waits for full strength, and checks that only the victim's process has changed."""
    until(lambda: not is_alive(victim), training.job.logs)
    now = training.steady(status["world_size"], after=status["generation"])
    assert set(pids_of(status)) - set(pids_of(now)) == {victim}, training.job.logs()
    return now


def test_crashes_and_errors(pool):
    pool.agent("a", slots=3)
    training = Training(pool, "--min 1 --max 3")
    status = training.steady(3)

    first, second, third = pids_of(status)
    kill(first)
    training.stepped_at(second, world=2, after=status["generation"])
    status = replaces(training, status, first)
    assert pids_of(status)[1:] == [second, third]
    assert "began as rank 1, and is now rank 0" in training.job.logs()
    stages = ["first", "second", "check"]
    hooks = [note for note in training.notes(third) if note["kind"] in stages]
    assert [note["kind"] for note in hooks[:3]] == stages
    assert hooks[0]["rank"] == 2
    assert hooks[0]["cause"]

    victim = pids_of(status)[1]
    training.order(victim, "segfault")
    status = replaces(training, status, victim)
    assert (status["last_failure"]["rank"], status["last_failure"]["kind"]) == (1, "signal")

    pids = pids_of(status)
    training.order(pids[2], "raise")
    status = training.steady(3, after=status["generation"])
    assert pids_of(status) == pids
    assert status["last_failure"]["rank"] == 2
    assert "ValueError: a bad batch" in status["last_failure"]["message"]

    training.finish()
    logs = training.job.logs()
    assert "a bad batch" in logs
    assert "NO SURVIVING RANK" not in logs


def test_hangs(pool):
    pool.agent("a", slots=3)
    training = Training(pool, "--min 1 --max 3 --hang-timeout 5s")
    status = training.steady(3)
    for fault, rank in ("freeze", 1), ("spin", 0), ("sleep", 2):
        victim = pids_of(status)[rank]
        training.order(victim, fault)
        status = replaces(training, status, victim)
        assert (status["last_failure"]["rank"], status["last_failure"]["kind"]) == (rank, "hang")
    training.finish()
    assert "in spin_holding_the_gil" in training.job.logs()


@pytest.mark.long
def test_faults_during_a_reset(pool):
    pool.agent("a", slots=3)
    training = Training(pool, "--min 1 --max 3", "no-copy")
    status = training.steady(3)
    for fault, rank in (
        ("hang in finalize", 1),
        ("fail the check", 2),
        ("die while connecting", 1),
        ("die while syncing", 0),
    ):
        pids = pids_of(status)
        training.order(pids[rank], fault)
        training.order(pids[rank - 1], "raise")
        status = replaces(training, status, pids[rank])
    training.finish()
    logs = training.job.logs()
    assert "finalize took longer" in logs
    assert "is_healthy returned False" in logs


def test_a_drain_and_its_end_lose_no_step(pool):
    pool.add("ab")
    training = Training(pool, "--min 1 --max 2")
    status = training.steady(2)
    pool.do("drain", status["ranks"][0]["host"])
    training.steady(1, after=status["generation"])
    pool.do("undrain", status["ranks"][0]["host"])
    now = training.steady(2, after=status["generation"])

    survivor = pids_of(status)[1]
    assert pids_of(now)[1] == survivor
    assert now["failures"] == 0
    left_at = [note["step"] for note in training.notes(survivor, "left")]
    assert [note["step"] for note in training.notes(survivor, "entered")] == [0, *left_at]
    training.finish()
    assert "Traceback" not in training.job.logs()


def test_with_no_survivor_it_says_so_and_resumes_from_memory(pool):
    pool.add("a")
    training = Training(pool, "--min 1", start="")
    status = training.steady(1)
    (victim,) = pids_of(status)
    training.order(victim, "die")
    status = training.steady(1, after=status["generation"])

    (death,) = training.notes(victim, "dying")
    assert training.notes(pids_of(status)[0], "entered")[0]["step"] == death["step"]
    training.finish()
    assert "NO SURVIVING RANK HOLDS THE TRAINING STATE; resuming" in training.job.logs()


@pytest.mark.long
def test_with_no_survivor_and_no_memory_it_resumes_from_the_checkpoint(pool):
    pool.add("a")
    training = Training(pool, "--min 1", "copy", "state.pt")
    status = training.steady(1)
    until((pool.dir / "state.pt").exists)
    pool.agents["a"].kill()
    pool.add("b")
    status = training.steady(1, after=status["generation"])

    assert training.notes(pids_of(status)[0], "entered")[0]["step"] >= 5
    training.finish()
    assert "state.pt, since no host" in training.job.logs()


SENDS_TO_A_FROZEN_PEER = """
import os, signal, torch, torch.distributed as dist, muster.torch

@muster.torch.elastic(backend="gloo")
def send(state):
    if dist.get_world_size() == 1:
        return
    large = torch.zeros(16 << 20)
    if dist.get_rank() == 1:
        receiving = dist.irecv(large, 0)
        dist.barrier()
        os.kill(os.getpid(), signal.SIGSTOP)
    dist.barrier()
    while not os.path.exists("frozen"):
        pass
    dist.send(large, 1)

send(muster.torch.State(step=0))
"""


@pytest.mark.long
def test_a_rank_is_released_from_a_send_that_is_partly_written(pool):
    pool.agent("a", slots=2)
    job = pool.submit(f"{COLD} --min 1 --max 2", [sys.executable, "-c", SENDS_TO_A_FROZEN_PEER])
    sender, receiver = pids_of(job.running(world=2))
    until(lambda: psutil.Process(receiver).status() == psutil.STATUS_STOPPED)
    (pool.dir / "frozen").touch()

    def unread_bytes():
        ports = {each.laddr.port for each in psutil.Process(receiver).net_connections()}
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        return sum(int(row[4][9:], 16) for row in rows if int(row[1][-4:], 16) in ports)

    until(lambda: unread_bytes() > 10_000)
    kill(receiver)

    assert job.wait() == 0
    assert job.pids() == [sender]
