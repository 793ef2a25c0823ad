"""Who waits for whom, and who keeps what, when ranks recover in place."""

import errno
import os
import signal

import psutil
import pytest
from pool import is_alive, until
from puppets import PLANNED, URGENT, join


def test_a_survivor_keeps_its_gpu_and_a_later_replacement_gets_the_free_one(theatre, pool):
    pool.agent("a", "--gpus", "GPU-x,GPU-y", slots=2)
    job = pool.submit("--min 1 --max 2", theatre.command)
    ranks = [theatre.next_rank() for _ in range(2)]
    join(*ranks)
    first, survivor = sorted(ranks, key=lambda puppet: puppet.view.rank)

    os.kill(int(first.pid), signal.SIGKILL)
    assert survivor.await_reset() == URGENT
    (view,) = join(survivor)
    assert (view.rank, view.world, view.local_rank, view.device) == (0, 1, 0, 1)
    assert [rank["gpus"] for rank in job.running(world=1)["ranks"]] == [["GPU-y"]]

    replacement = theatre.next_rank()
    early = psutil.Process(int(replacement.pid)).environ()
    assert (early["MUSTER_DEVICE"], early["LOCAL_RANK"]) == ("0", "0")
    assert early["RANK"] != "0" and "MASTER_PORT" not in early
    replacement.start("join")
    assert survivor.await_reset() == PLANNED
    assert (join(survivor)[0].device, replacement.joined().device) == (1, 0)
    assert [rank["gpus"] for rank in job.running(world=2)["ranks"]] == [["GPU-y"], ["GPU-x"]]


def test_survivors_outwait_a_shortage_of_hosts_and_a_restart_of_the_coordinator(theatre, pool):
    job, a, b = theatre.stage(2)
    pool.agents[a.host].kill()
    assert b.await_reset() == URGENT
    b.start("join")
    job.says("waiting: needs 2")
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    pool.agent("c")

    newcomer = theatre.next_rank()
    assert (join(newcomer)[0].rank, b.joined().rank) == (1, 0)


@pytest.mark.parametrize("flags", [(), ("--now",)], ids=["gently", "at once"])
def test_survivors_that_wait_for_hosts_are_stopped_like_any_rank(theatre, pool, flags):
    command = ["sh", "-c", 'trap "touch told; sleep 600" TERM; "$@" & wait', "sh", *theatre.command]
    theatre.command = command
    job, a, b = theatre.stage(2, "--min 2 --grace 1h")
    pool.agents[a.host].kill()
    b.await_reset()
    b.start("join")
    job.says("waiting: needs 2")
    if not flags:
        pool.do("cancel", job.id)
        until((pool.dir / "told").exists)
        assert job.status()["detail"] == "stopping its ranks: it was cancelled"

    pool.do("cancel", "--now", job.id)
    job.wait()
    assert (job.status()["state"], (pool.dir / "told").exists()) == ("cancelled", not flags)


def test_a_newcomer_that_dies_costs_the_job_nothing(theatre, pool):
    job, a = theatre.stage(1, "--min 1 --max 2 --max-failures 0 --settle 0")
    pool.agent("b")
    os.kill(int(theatre.next_rank().pid), signal.SIGKILL)
    job.says(r"\[b newcomer\] .*killed by SIGKILL before it was given a rank")

    theatre.next_rank().start("join")
    assert a.await_reset() == PLANNED
    assert join(a)[0][:3] == (1, 0, 2)


def test_a_drain_aborts_ranks_that_do_not_leave_within_the_grace(theatre, pool):
    job, a, b = theatre.stage(2, "--min 1 --max 2 --grace 500ms")
    pool.do("drain", b.host)

    until(lambda: a.do("poll") == URGENT)
    b.start("join")
    assert join(a)[0].world == 1
    until(lambda: not is_alive(int(b.pid)))
    assert job.status()["failures"] == 0


def test_a_job_that_may_not_grow_waits_for_its_replacement(theatre, pool):
    _, a, b = theatre.stage(2, "--min 1 --max 2 --grow never")
    os.kill(int(b.pid), signal.SIGKILL)
    a.await_reset()

    assert join(a)[0].world == 2


def test_a_second_program_of_one_rank_is_told_that_it_cannot_join(theatre, pool):
    theatre.command = ["sh", "-c", '"$@"; "$@"', "sh", *theatre.command]
    _, first = theatre.stage(1)
    os.kill(int(first.pid), signal.SIGKILL)

    code, text = theatre.next_rank().ask("join")

    assert code == -errno.EALREADY
    assert "submit each as a job of its own" in text
