"""The RANK that a process begins with is its own, and a job can keep that order, and its size."""

import os
import signal

import psutil
import pytest
from pool import is_alive, until
from puppets import PLANNED, URGENT, join


def began_as(puppet):
    variables = psutil.Process(int(puppet.pid)).environ()
    return int(variables["RANK"]), int(variables["WORLD_SIZE"])


def stage(theatre, flags, count):
    """On the hosts that there are, with ranks that keep their home ranks."""
    job = theatre.pool.submit(f"--settle 0 --blacklist-after 0 {flags}", theatre.command)
    ranks = sorted((theatre.next_rank() for _ in range(count)), key=began_as)
    ranks[-1].do("keep_home_ranks")
    join(*ranks)
    return job, *ranks


def rejoin(*puppets):
    for puppet in puppets:
        puppet.await_reset()
    return [view.rank for view in join(*puppets)]


def test_newcomers_begin_with_ranks_of_their_own(theatre, pool):
    _, first = theatre.stage(1, "--min 1 --max 4 --settle 0")
    first.do("beat", 1)
    pool.agent("b", slots=2)
    pool.agent("c")
    assert sorted(began_as(theatre.next_rank())[0] for _ in range(3)) == [1, 2, 3]


@pytest.mark.parametrize("slots", [1, 3], ids=["on three hosts", "on one"])
def test_a_replacement_that_joins_later_gives_the_survivors_their_ranks_back(theatre, pool, slots):
    pool.add("abc"[: 3 // slots], slots=slots)
    job, *ranks = stage(theatre, "--min 1 --max 3 --settle 1m", 3)
    for victim in 0, 1:
        os.kill(int(ranks.pop(victim).pid), signal.SIGKILL)
        assert rejoin(*ranks) == [0, 1]
        replacement = theatre.next_rank()
        assert began_as(replacement) == (victim, 3)
        replacement.start("join")
        rejoin(*ranks)
        replacement.joined()
        ranks.insert(victim, replacement)
        assert [puppet.view.rank for puppet in ranks] == [0, 1, 2]
        assert job.running(world=3) and job.pids() == [int(puppet.pid) for puppet in ranks]


@pytest.mark.parametrize("least", [1, 2], ids=["while the job goes on", "while it waits"])
@pytest.mark.parametrize("fault", ["lost", "drained"])
def test_a_spare_takes_the_place_of_rank_0(theatre, pool, fault, least):
    pool.add("abc")
    _, first, second = stage(theatre, f"--min {least} --max 2", 2)
    if fault == "lost":
        pool.agents[first.host].kill()
    else:
        pool.do("drain", first.host)
        assert first.await_reset() == PLANNED
        first.start("join")
    assert rejoin(second) == [0 if least == 1 else 1]

    spare = theatre.next_rank()
    assert began_as(spare) == (0, 2)
    spare.start("join")
    if least == 1:
        assert rejoin(second) == [1]
    assert spare.joined()[1:3] == (0, 2)


def test_the_order_outlasts_a_restart_of_the_coordinator(theatre, pool):
    pool.add("ab")
    _, first, second = stage(theatre, "--min 1 --max 2 --settle 1m", 2)
    pool.agents[first.host].kill()
    assert rejoin(second) == [0]
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    pool.agent("c")

    newcomer = theatre.next_rank()
    assert began_as(newcomer) == (0, 2)
    newcomer.start("join")
    assert rejoin(second) == [1]


def test_with_no_process_left_each_begins_with_its_rank(theatre, pool):
    pool.add("abc")
    job, first, *rest = stage(theatre, "--min 2 --max 3 --settle 1m --grow never", 3)
    pool.agents[first.host].kill()
    assert rejoin(*rest) == [0, 1]
    pool.coordinator.signal(signal.SIGSTOP)
    for puppet in rest:
        os.kill(int(puppet.pid), signal.SIGKILL)
    until(lambda: not any(is_alive(int(puppet.pid)) for puppet in rest))
    pool.coordinator.signal(signal.SIGCONT)

    assert sorted(began_as(theatre.next_rank()) for _ in rest) == [(0, 2), (1, 2)]
    assert job.running(world=2)


def test_a_job_that_keeps_its_size_neither_shrinks_nor_grows(theatre, pool):
    job, a, b = theatre.stage(2, "--min 1 --max 4 --settle 0")
    a.do("keep_size", 2)
    job.says("keeps a size of 2 ranks")
    refused = pool.muster("scale", job.id, "--min", 3)
    assert refused.returncode != 0 and "keeps a size of 2 ranks" in refused.stderr

    pool.agents[b.host].kill()
    assert a.await_reset() == URGENT
    a.start("join")
    job.says("waiting: needs 2")
    pool.coordinator.stop()
    pool.start(listen=pool.address)
    pool.add("cd")
    assert a.joined().world == 2
    job.running(world=2)
    assert sorted(host["slots_used"] for host in pool.status()["hosts"])[-3:] == [0, 1, 1]


@pytest.mark.parametrize("size", [1, 3])
def test_a_job_of_another_size_than_it_keeps_starts_again_at_no_cost(theatre, pool, size):
    job, a, b = theatre.stage(2, "--min 1 --max 3 --grow never --max-failures 0")
    pool.add("c")
    a.start("keep_size", size)  # It may be stopped before it answers.

    ranks = [theatre.next_rank() for _ in range(size)]
    assert sorted(map(began_as, ranks)) == [(rank, size) for rank in range(size)]
    assert not is_alive(int(a.pid)) and not is_alive(int(b.pid))
    assert job.running(world=size)["failures"] == 0


def test_a_size_that_the_job_may_not_have_ends_it(theatre):
    job, a = theatre.stage(1, "--min 1 --max 2")
    a.start("keep_size", 3)
    assert job.wait() == 1
    assert "only go on at 3 ranks, and it was asked to have 1 to 2" in job.status()["detail"]
