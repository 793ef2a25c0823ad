"""The NCCL adapter and its example, on the real NCCL."""

import os
import signal

import pytest
from allreduce_support import EXAMPLES, finish, training


def submit(pool, flags):
    flags += " --settle 0 --blacklist-after 0 --max-failures 99"
    return pool.submit(flags, [EXAMPLES / "nccl_allreduce", 0, 5])


@pytest.mark.parametrize("signo", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_survivors_outlive_a_peer(pool, signo):
    pool.add("abc")
    job = submit(pool, "--min 3 --hang-timeout 5s")
    generation, _ = training(job, 3)
    for rank in 0, 2:
        survivors = job.pids()
        os.kill(survivors.pop(rank), signo)
        generation, _ = training(job, 3, after=generation)
        assert set(survivors) < set(job.pids())
        assert job.status()["last_failure"]["rank"] == rank
    finish(job)
    assert job.status()["failures"] == 2


def test_growth_and_a_drain_cost_no_failure(pool):
    pool.add("ab")
    job = submit(pool, "--min 2 --max 3")
    _, before = training(job, 2)
    pool.add("c")
    generation, _ = training(job, 3)
    pool.do("drain", "a")
    assert training(job, 2, after=generation)[1]["b"] == before["b"]
    finish(job)
    assert job.status()["failures"] == 0
