"""Joining, leaving and the reset sequence, through libmuster."""

import os
import signal
from errno import EBUSY, ECANCELED, ENOENT

import psutil
import pytest
from pool import is_alive, until
from puppets import ABORT, FINALIZE, FOR_EVER, HEALTH_CHECK, NO_RESET, PLANNED, URGENT, View, join


def test_the_view_gives_each_ranks_place_and_gpu(theatre, pool):
    pool.agent("a", "--gpus", "GPU-x,GPU-y", slots=2)
    pool.agent("b", "--gpus", "GPU-z")
    pool.submit("--min 3", theatre.command)
    views = join(*(theatre.next_rank() for _ in range(3)))
    assert sorted(views) == [
        View(0, 0, 3, 0, 2, 0, 2, 0, 0),
        View(0, 1, 3, 1, 2, 0, 2, 1, 1),
        View(0, 2, 3, 0, 1, 1, 2, 0, 2),
    ]


def test_a_survivor_runs_its_hooks_in_order_and_moves_up(theatre):
    job, a, b = theatre.stage(2, "--min 1 --max 2")
    for stage, name in (HEALTH_CHECK, "h"), (FINALIZE, "f1"), (ABORT, "x"), (FINALIZE, "f2"):
        b.do("hook", stage, name, "pass", 60000)
    b.do("unhook", b.do("hook", FINALIZE, "removed", "fail", 60000))
    assert (b.do("poll"), b.do("readable", 0), b.view.device) == (NO_RESET, 0, -1)

    theatre.pool.agents[a.host].kill()
    assert b.await_reset() == URGENT
    assert b.reply("ran").text.startswith("x 0 1 2 ")
    (view,) = join(b)

    ran = b.hooks_run()
    assert [hook[:4] for hook in ran] == [(name, 0, 1, 2) for name in ("f1", "f2", "h")]
    assert all(hook[4] for hook in ran)
    assert (view.generation, view.rank, view.rank_variable, view.world) == (1, 0, 0, 1)
    assert (b.do("poll"), b.do("readable", 0)) == (NO_RESET, 0)
    job.running(world=1)
    assert job.pids() == [b.pid]


def test_growth_is_planned_and_aborts_nothing_until_the_rank_leaves(theatre, pool):
    job, a = theatre.stage(1, "--min 1 --max 2 --settle 0")
    a.do("hook", ABORT, "x", "pass", 60000)
    pool.agent("b")
    b = theatre.next_rank()
    b.start("join")
    assert a.await_reset() == PLANNED
    a.do("set", "still", "works")
    assert a.hooks_run() == []

    assert join(a)[0][:3] == (1, 0, 2)
    assert b.joined()[:3] == (1, 1, 2)
    assert [hook[:4] for hook in a.hooks_run()] == [("x", 0, 0, 1)]
    assert job.status()["failures"] == 0


@pytest.mark.parametrize(
    ("stage", "conduct", "message"),
    [
        (ABORT, "hang", "its abort took longer than"),
        (FINALIZE, "hang", "its finalize took longer than"),
        (HEALTH_CHECK, "fail", "its health check failed: the disk is full"),
    ],
)
def test_a_rank_whose_hook_goes_wrong_is_replaced(theatre, stage, conduct, message):
    job, a, b = theatre.stage(2)
    b.do("hook", stage, "bad", conduct, 200 if conduct == "hang" else 60000)
    a.do("fail", "oops", 0)
    a.start("join")
    b.await_reset()
    b.start("join")
    (view,) = join(replacement := theatre.next_rank())
    assert (a.joined().world, view.world) == (2, 2)
    assert not is_alive(b.pid)
    job.running(world=2)
    assert job.pids() == [a.pid, replacement.pid]
    job.says(message)


def test_a_slow_abort_hook_does_not_delay_the_rank(theatre, pool):
    _, a, b = theatre.stage(2)
    a.do("hook", ABORT, "slow", "hang", FOR_EVER)
    a.start("get", "never", FOR_EVER)
    b.do("fail", "oops", 0)
    assert a.reply("get").code < 0
    a.reply("ran")
    (pool.dir / "release").touch()
    assert [view.generation for view in join(a, b)] == [1, 1]


def test_a_rank_that_never_comes_back_is_replaced(theatre):
    _, a, b = theatre.stage(2)
    b.do("allow", 200)
    b.do("hook", ABORT, "x", "pass", FOR_EVER)
    a.do("fail", "oops", 0)
    a.start("join")
    join(theatre.next_rank())
    assert a.joined().world == 2
    assert not is_alive(b.pid)


def test_an_error_that_keeps_recurring_ends_the_job(theatre):
    job, a, b = theatre.stage(2, "--max-failures 2 --blacklist-after 9 --backoff 0")
    for generation in 1, 2:
        b.do("fail", "loss-is-NaN", 0)
        a.await_reset()
        assert [view.generation for view in join(a, b)] == [generation] * 2
    b.do("fail", "loss-is-NaN", 0)
    a.await_reset()
    a.start("join")
    b.start("join")
    assert job.wait() == 1
    failure = job.status()["last_failure"]
    assert (failure["rank"], failure["message"].strip()) == (1, "loss-is-NaN")


def test_a_rank_without_a_slot_is_dismissed(theatre, pool):
    job, a, b = theatre.stage(2)
    pool.do("scale", job.id, "--min", 1, "--max", 1)
    assert (a.await_reset(), b.await_reset()) == (PLANNED, PLANNED)
    b.start("join")
    assert join(a)[0].world == 1
    assert b.reply("join").code == -ECANCELED


def test_many_resets_leave_no_descriptors_or_threads_behind(theatre):
    _, *ranks = theatre.stage(2, "--max-failures 99 --blacklist-after 99 --backoff 0")

    def reset():
        ranks[0].start("barrier", FOR_EVER)
        ranks[1].do("barrier", FOR_EVER)
        ranks[0].do("begin")
        ranks[0].do("fail", "oops", 0)
        ranks[0].ask("end")
        ranks[1].await_reset()
        join(*ranks)

    def holdings():
        return [(each.num_fds(), each.num_threads()) for each in processes]

    processes = [psutil.Process(rank.pid) for rank in ranks]
    before = holdings()
    for _ in range(20):
        reset()
    assert ranks[0].view.generation == 20
    until(
        lambda: all(a <= b and c <= d for (a, c), (b, d) in zip(holdings(), before, strict=True)),
        lambda: f"{before} grew to {holdings()}",
    )


def test_the_library_keeps_out_of_signals_and_children(theatre):
    job, a = theatre.stage(1)
    a.do("progress", 0)
    a.do("set", "key", 1)
    proc = psutil.Process(a.pid)
    masks = {}
    for thread in os.listdir(f"/proc/{a.pid}/task"):
        if (status := fields(f"/proc/{a.pid}/task/{thread}/status")).get("Name", "")[
            :6
        ] == "muster":
            masks[status["Name"]] = int(status["SigBlk"], 16) >> (signal.SIGTERM - 1) & 1
    assert masks == {"muster-listener": 1, "muster-hooks": 1, "muster-progress": 1}
    # The standard three and the puppet's own socket come first.
    flags = [int(fields(f"/proc/{a.pid}/fdinfo/{fd}")["flags"], 8) for fd in range(proc.num_fds())]
    assert [bool(each & os.O_CLOEXEC) for each in flags[4:]] == [True] * 3

    assert a.do("fork") == 5
    assert (a.ask("get", "key", 0).text, a.do("poll")) == ("1", NO_RESET)
    assert job.running(generation=0)["failures"] == 0


def fields(path):
    try:
        with open(path) as file:
            return dict(line.strip().partition(":\t")[::2] for line in file)
    except (FileNotFoundError, ProcessLookupError):
        return {}


def test_one_handle_at_a_time(theatre, pool):
    pool.add("a")
    pool.submit("--min 1", theatre.command)
    a = theatre.next_rank()
    assert a.ask("open").code == -EBUSY
    a.do("free")
    until(lambda: a.ask("open").code == 0)
    assert join(a)[0].world == 1


def test_outside_muster_open_says_so(theatre):
    with theatre.loose_process({}) as puppet:
        assert puppet.ask("open") == (
            -ENOENT,
            "muster did not start this process; start it with muster run",
        )


def test_losing_the_agent_is_an_urgent_reset_and_then_a_dismissal(theatre):
    """A real agent's ranks die with it, so this one borrows a rank's socket from outside."""
    theatre.pool.add("a")
    theatre.pool.submit("--min 1", theatre.command)
    name = psutil.Process(theatre.next_process().pid).environ()["MUSTER_SOCKET"]
    with theatre.loose_process({"MUSTER_SOCKET": name}) as puppet:
        puppet.do("open")
        puppet.do("hook", ABORT, "x", "pass", 60000)
        join(puppet)
        theatre.pool.agents["a"].kill()
        assert puppet.await_reset() == URGENT
        assert puppet.ask("join").code == -ECANCELED
        assert puppet.hooks_run() == [("x", 0, 0, 1, "the agent has gone away")]
        assert puppet.ask("result", 1).code < 0
