"""The examples of docs/frameworks.md come out right after a killed rank, and after a resize."""

import os
import re
import signal
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hosts_support import failure_of
from pool import ROOT
from warm_support import await_successors, early_interpreters

pytestmark = pytest.mark.timeout(900)

STEPS, SAVE_EVERY = 80, 10
SAVE_FLAGS = {"jax": "--checkpoint", "deepspeed": "--checkpoints", "accelerate": "--checkpoints"}


def train(pool, framework, flags, saves, step_time=0.1):
    script = ROOT / f"examples/{framework}_train.py"
    options = SAVE_FLAGS[framework], saves, "--steps", STEPS, "--step-time", step_time
    return pool.submit(flags, [sys.executable, script, *options])


def steps_of(job):
    """In the order of the log: the number, the size and the loss."""
    found = re.findall(r"step (\d+) on (\d+) ranks, loss (\S+)", job.logs())
    return [(int(step), int(size), float(loss)) for step, size, loss in found]


def undisturbed(pool, framework):
    job = train(pool, framework, "--min 2 --preload none", "calm.npz", step_time=0)
    assert job.wait() == 0, job.logs()
    losses = {step: loss for step, _, loss in steps_of(job)}
    assert list(losses) == list(range(1, STEPS + 1))
    assert losses[STEPS] < losses[1] / 2
    return losses


def hold(job, rank):
    """Stops that rank, and so the job, after a checkpoint. Returns its pid."""
    job.says(rf"step {SAVE_EVERY + 2} on")
    pid = job.pids()[rank]
    os.kill(pid, signal.SIGSTOP)
    return pid


def assert_none_skipped(steps):
    """And that the job went back at most once, to its last checkpoint."""
    numbers = [step for step, _, _ in steps]
    again = len(numbers) - STEPS
    assert 0 <= again <= SAVE_EVERY
    last = next((a for a, b in pairwise(numbers) if b != a + 1), STEPS)
    assert numbers == [*range(1, last + 1), *range(last - again + 1, STEPS + 1)]
    assert (last - again) % SAVE_EVERY == 0


@pytest.mark.parametrize(
    ("framework", "killed", "preload"),
    [
        ("jax", 0, "auto"),
        ("jax", 1, "auto"),
        ("jax", 0, "none"),
        ("deepspeed", 1, "auto"),
        ("accelerate", 0, "auto"),
    ],
)
def test_a_killed_rank_is_blamed_and_changes_no_loss(pool, framework, killed, preload):
    pool.add("ab")
    expected = undisturbed(pool, framework)
    job = train(pool, framework, f"--min 2 --preload {preload}", "run.npz")
    pid, host = hold(job, killed), job.hosts()[killed]
    held = set()
    for agent in pool.agents.values() if preload == "auto" else ():
        await_successors(agent, job)
        held |= early_interpreters(agent)
    os.kill(pid, signal.SIGKILL)

    failure = failure_of(job, 0)["last_failure"]
    assert (failure["rank"], failure["host"], failure["kind"]) == (killed, host, "signal")
    job.says(rf"step {STEPS // 2} on")
    assert preload == "none" or set(job.pids()) == held
    assert job.wait() == 0, job.logs()
    assert job.status()["generation"] == 1
    steps = steps_of(job)
    assert_none_skipped(steps)
    assert [loss for _, _, loss in steps] == [expected[step] for step, _, _ in steps]


@pytest.mark.parametrize("framework", ["jax", "accelerate"])
def test_a_job_goes_on_at_another_size(pool, framework):
    pool.agent("a", slots=2)
    expected = undisturbed(pool, framework)
    job = train(pool, framework, "--min 2 --max 3 --preload none --max-failures 0", "run.npz")
    job.says(rf"step {SAVE_EVERY + 2} on")
    pool.agent("b")

    assert job.wait() == 0, job.logs()
    steps = steps_of(job)
    assert (steps[0][1], steps[-1][1]) == (2, 3)
    if framework == "jax":  # It saves at the notice.
        assert [step for step, _, _ in steps] == list(expected)
    else:
        assert_none_skipped(steps)
    wanted = [expected[step] for step, _, _ in steps]
    assert [loss for _, _, loss in steps] == pytest.approx(wanted, rel=1e-4)


def test_deepspeed_on_one_host_leaves_no_memory_and_refuses_another_size(pool):
    def buffers():
        return set(Path("/dev/shm").glob("deepspeed_*")) - before

    before = set(Path("/dev/shm").glob("deepspeed_*"))
    pool.agent("a", slots=2)
    job = train(pool, "deepspeed", "--min 2 --preload none", "run")
    pid = hold(job, 0)
    first = buffers()
    assert len(first) == 2
    os.kill(pid, signal.SIGKILL)
    job.running(generation=1)
    assert not first & buffers()
    pool.do("cancel", job.id)
    job.wait()

    smaller = train(pool, "deepspeed", "--min 1 --max-failures 0 --preload none", "run")
    assert smaller.wait() == 1
    assert "world size" in smaller.status()["last_failure"]["message"]
    pool.agents["a"].stop()
    assert not buffers()


@pytest.mark.parametrize(
    "launcher",
    ["deepspeed", "python -m torch.distributed.run"],
)
def test_their_launchers_are_refused(pool, launcher):
    (pool.dir / "train.py").write_text("open('trained', 'w')")
    result = pool.muster("run", "--min=2", "--max-failures=0", "--", *launcher.split(), "train.py")
    assert result.returncode == 2
    assert "would start the job 2 times" in result.stderr
    assert not (pool.dir / "trained").exists()


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("--cpu", 0, "one of 2"),
        ("--cpu --num_processes 2", 2, "would start the job 2 times"),
        ("--multi_gpu --num_processes 2", 2, "would start the job 2 times"),
    ],
)
def test_accelerate_s_launcher_is_refused_unless_it_only_runs_the_script(pool, flags, status, text):
    (pool.dir / "train.py").write_text("import os; print('one of', os.environ['WORLD_SIZE'])")
    launcher = "python", "-m", "accelerate.commands.launch", *flags.split()
    result = pool.muster("run", "--min=2", "--preload=none", "--", *launcher, "train.py")
    assert result.returncode == status
    assert text in result.stdout + result.stderr
