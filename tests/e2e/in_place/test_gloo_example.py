"""The Gloo adapter, on the real library."""

import os
import signal

import psutil
import pytest
from allreduce_support import EXAMPLES, finish, training
from pool import until
from puppets import BUILD

PROGRAM = EXAMPLES / "gloo_allreduce"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="built without -Dgloo")


def test_survivors_train_on_through_a_kill_a_freeze_and_growth(pool):
    pool.start("--host-timeout", "3s").add("abc")
    job = pool.submit("--min 2 --max 4 --settle 0 --blacklist-after 9", [PROGRAM, 0, 5])
    generation, first = training(job, 3)

    os.kill(first["a"], signal.SIGKILL)
    generation, pids = training(job, 3, after=generation)
    assert (pids["b"], pids["c"]) == (first["b"], first["c"])
    assert pids["a"] != first["a"]

    # Gloo's own time-out is ten minutes here, so only the abort can release the others.
    pool.agents["b"].signal(signal.SIGSTOP)
    os.kill(pids.pop("b"), signal.SIGSTOP)
    generation, survivors = training(job, 2, after=generation)
    assert survivors == pids

    pool.agent("d")
    _, grown = training(job, 3, after=generation)
    assert grown == {**pids, "d": grown["d"]}
    finish(job)
    assert job.status()["failures"] == 1


def test_a_rank_is_released_while_it_waits_for_a_peers_address(theatre, pool):
    """The peer is a puppet, which joins and then takes no part in Gloo's start-up."""
    pool.add("ab")
    puppet, name = theatre.command
    job = pool.submit(
        "--min 2",
        f'if [ $MUSTER_HOST = b ] && mkdir once; then exec "{puppet}" {name}; fi\n'
        f'exec "{PROGRAM}" 0 5',
    )
    b = theatre.next_rank()
    b.start("join")
    b.joined()
    b.do("wait", -1, "gloo//0")
    waiting = job.pids()[0]
    os.kill(b.pid, signal.SIGKILL)
    assert training(job, 2, after=0)[1]["a"] == waiting
    finish(job)


def test_a_rank_is_released_from_a_send_in_flight(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --grace 1h", [BUILD / "tests/ranks/gloo_sender"])
    receiver = psutil.Process(job.running(2)["ranks"][1]["pid"])
    until(lambda: receiver.status() == psutil.STATUS_STOPPED)
    (pool.dir / "frozen").touch()
    job.says("sending")
    receiver.kill()
    assert job.wait() == 0
    assert "released" in job.logs()
