"""The NCCL adapter and its example, on the real NCCL. A rehearsal uses the stand-ins."""

import os
import signal

import pytest
from allreduce_support import EXAMPLES, finish, training
from gpu_pool import IS_REHEARSAL
from puppets import BUILD

PLAIN, IN_A_GRAPH = EXAMPLES / "nccl_allreduce", BUILD / "tests/ranks/nccl_graph"
AGENT_FLAGS = ["--gpus", "GPU-x"] if IS_REHEARSAL else []


def submit(pool, flags, program=PLAIN):
    flags += " --settle 0 --blacklist-after 0 --max-failures 99 --backoff 0"
    if IS_REHEARSAL:
        libraries = f"{BUILD}/tests/standins/nccl:{os.environ['LD_LIBRARY_PATH']}"
        flags += f" --env LD_LIBRARY_PATH={libraries}"
    return pool.submit(flags, [program, 0, 5])


@pytest.mark.parametrize("program", [PLAIN, IN_A_GRAPH], ids=["plain", "graph"])
@pytest.mark.parametrize("signo", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_survivors_outlive_a_peer(pool, signo, program):
    pool.add("abc", *AGENT_FLAGS)
    job = submit(pool, "--min 3 --hang-timeout 5s", program)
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
    pool.add("ab", *AGENT_FLAGS)
    job = submit(pool, "--min 2 --max 3")
    _, before = training(job, 2)
    pool.add("c", *AGENT_FLAGS)
    generation, _ = training(job, 3)
    pool.do("drain", "a")
    assert training(job, 2, after=generation)[1]["b"] == before["b"]
    finish(job)
    assert job.status()["failures"] == 0
