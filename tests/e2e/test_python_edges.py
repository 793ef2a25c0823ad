"""Elastic functions at their edges: exits, last commits, second calls and caught errors."""

import json
import sys

import pytest
from pool import until
from python_support import WARM

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

PRELUDE = """
import os, sys, time, torch, torch.distributed as dist, muster, muster.torch
from muster.torch import State, elastic

def die_once(rank):
    if dist.get_rank() == rank and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)

def total():
    ones = torch.ones(())
    dist.all_reduce(ones)
    return ones
"""


def submit(pool, script, flags="--min 2"):
    pool.agent("a", slots=2)
    program = [sys.executable, "-c", PRELUDE + script]
    return pool.submit(f"{WARM} --blacklist-after 0 {flags}", program)


def results_of(job):
    waited = job.pool.muster("wait", job.id, "--json")
    assert waited.returncode == 0, job.logs()
    return json.loads(waited.stdout)["results"]


EXITS = """
@elastic
def train(state):
    while dist.get_rank() == 1:
        total()
    sys.exit(int(os.environ["CODE"]))

try:
    train(State())
except SystemExit as ending:
    dist.destroy_process_group()
    while not os.path.exists("go"):
        time.sleep(0.01)
    os._exit(ending.code)  # On a busy machine, Python's shutdown could outlast the kill deadline.
"""


def test_an_exit_counts_though_a_peer_complains_first(pool):
    job = submit(pool, EXITS, "--min 2 --fatal-exit-code 42 --env CODE=42")
    job.until(lambda status: status["detail"].startswith("stopping"))
    (pool.dir / "go").touch()
    assert job.wait() == 42, job.logs()
    assert job.status()["last_failure"]["rank"] == 0


def test_a_clean_exit_fails_the_peers_that_train_on(pool):
    (pool.dir / "go").touch()
    job = submit(pool, EXITS, "--min 2 --max-failures 0 --env CODE=0")
    assert job.wait() == 1, job.logs()
    assert job.status()["last_failure"]["rank"] == 1


TWO_CALLS = """
@elastic
def train(state, is_second):
    if is_second:
        die_once(1)
    return total()

train(State(), False)
train(State(), True)
"""


def test_a_replacement_is_not_mixed_into_a_later_call(pool):
    job = submit(pool, TWO_CALLS)
    assert results_of(job) == [2, 2]
    assert "elastic call 2 and others in call 1" in job.logs()


DIES_WRITING = """
save = torch.save
torch.save = lambda contents, file: (state.step == 4 and die_once(0), save(contents, file))

@elastic
def train(state):
    while state.step < 4:
        state.step += 1
        state.commit()

state = State(step=0, checkpoint="state.pt", checkpoint_every=2)
train(state)
dist.barrier()
muster.set_result(torch.load("state.pt")["values"]["step"])
"""


def test_the_last_checkpoint_is_written_though_its_writer_dies(pool):
    assert results_of(submit(pool, DIES_WRITING)) == [4, 4]
    assert (pool.dir / "died").exists()
    assert not list(pool.dir.glob(".state.pt.*"))


CATCHES = """
@elastic
def train(state):
    while state.step < 4:
        if state.step == 2:
            die_once(1)
        try:
            state.sum += total().item()
        except RuntimeError:
            pass
        state.step += 1
        state.commit()
    return state.sum

train(State(step=0, sum=0))
"""


def test_a_step_whose_error_was_caught_is_taken_again(pool):
    assert results_of(submit(pool, CATCHES)) == [8, 8]


RETURNS_ITS_LOSS = """
@elastic
def train(state):
    while state.step < 3:
        loss = total() * state.step
        state.step += 1
        while state.step == 3 and dist.get_world_size() == 2 and not muster._agent.connect().poll():
            open("last", "w").close()
            time.sleep(0.01)
        state.commit()
    die_once(0)
    return {"loss": loss.item()}

train(State(step=0))
"""


def test_growth_and_a_death_after_the_last_step_keep_the_result(pool):
    job = submit(pool, RETURNS_ITS_LOSS, "--min 2 --max 3 --settle 0 --max-failures 1")
    until((pool.dir / "last").exists, job.logs)
    pool.add("b")
    results = results_of(job)
    assert results == [{"loss": 4}] * max(len(results), 2)
    assert job.status()["generation"] >= 2


STUCK_IN_NCCL = """
@elastic
def train(state):
    if os.environ["MUSTER_GENERATION"] == "0":
        die_once(1)
        torch.cuda.set_device = lambda device: None
        member = muster.torch._elastic._member(muster._agent.connect())
        member._connector._start_nccl(lambda: time.sleep(600))
    return os.getpid()

print("began as", os.getpid())
train(State())
"""


def test_a_rank_walks_away_from_a_communicator_that_never_starts(pool):
    job = submit(pool, STUCK_IN_NCCL)
    results_of(job)
    assert job.logs().count("began as") == 3


WAITS_ALONE = """
import datetime

@elastic
def train(state):
    if dist.get_rank() == 1:
        dist.recv(torch.ones(1), 0)
    dist.group.WORLD.set_timeout(datetime.timedelta(seconds=0.1))
    total()

train(State())
"""


def test_a_time_out_shows_where_the_rank_waited(pool):
    job = submit(pool, WAITS_ALONE, "--min 2 --max-failures 0")
    assert job.wait() == 1
    assert ", in total" in job.logs()


NCCL_SETTINGS = """
@elastic
def train(state):
    names = "ASYNC_ERROR_HANDLING", "DUMP_ON_TIMEOUT", "WAIT_TIMEOUT_DUMP_MILSEC"
    return [os.environ.get("TORCH_NCCL_" + name) for name in names]

train(State())
"""


@pytest.mark.parametrize(
    ("flags", "settings"),
    [("", ["0", "0", "0"]), ("--env TORCH_NCCL_DUMP_ON_TIMEOUT=1", ["0", "1", None])],
    ids=["by default", "asked for"],
)
def test_pytorch_is_told_to_pause_for_nccl_dumps_only_if_they_are_asked_for(pool, flags, settings):
    assert results_of(submit(pool, NCCL_SETTINGS, f"--min 2 {flags}")) == [settings] * 2
