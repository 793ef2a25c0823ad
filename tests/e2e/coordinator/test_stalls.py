"""Stalls and stragglers of scripts that know nothing of muster."""

import json
import os
import signal
import sys

import pytest
from pool import until
from torchrun_support import c10d, local_endpoint

DDP = """
import datetime, itertools, os, time
import torch
import torch.distributed as dist

def read_batch():
    if rank == 1 and os.path.exists("stick"):
        time.sleep(600)
    time.sleep(0.15 if os.environ["MUSTER_HOST"] == os.environ.get("SLOW_HOST") else 0.05)
    return torch.ones(2)

dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in itertools.count():
    if step == 3 and "TIMEOUT" in os.environ:
        open("stick", "w").close()
        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=int(os.environ["TIMEOUT"])))
    model(read_batch()).sum().backward()
    optimizer.step()
"""

IN_PLACE = """
import os, time
import torch
import muster.torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

@muster.torch.elastic()
def train(state):
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    print("from step", state.step)
    while True:
        time.sleep(0.15 if os.environ["MUSTER_HOST"] == os.environ["SLOW_HOST"] else 0.05)
        wrapped(torch.ones(2)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        state.step += 1
        state.commit()

train(muster.torch.State(model=model, optimizer=optimizer, step=0))
"""


def submit(pool, flags, script=DDP):
    (pool.dir / "rank.py").write_text(script)
    return pool.submit(f"--min 2 --preload none {flags}", [sys.executable, "rank.py"])


def event(pool, job, kind):
    def find():
        events = map(json.loads, pool.do("events", job.id, "--json").splitlines())
        return next((each for each in events if each["kind"] == kind), None)

    return until(find, job.logs, patience=180)


@pytest.mark.slow
def test_a_stopped_rank_of_any_program_is_reported_and_left_alone(pool):
    pool.add("ab")
    job = pool.submit("--min 2", ["sleep", "600"])
    pid = job.running()["ranks"][1]["pid"]
    os.kill(pid, signal.SIGSTOP)

    status = job.until(lambda status: status["stall"])
    assert (status["stall"]["rank"], status["stall"]["host"]) == (1, "b")
    assert "rank 1 on b holds up the job, since its process is stopped" in status["detail"]
    assert [rank["is_stopped"] for rank in status["ranks"]] == [False, True]
    for command in "status", "top":
        assert pool.do(command, job.id).split()[-1] == "stopped"
    stalled = event(pool, job, "stalled")
    assert (stalled["rank"], stalled["host"]) == (1, "b")
    os.kill(pid, signal.SIGCONT)
    event(pool, job, "stall_ended")
    assert job.running(generation=0)["stall"] is None


@pytest.mark.torch
@pytest.mark.slow
def test_when_a_collective_times_out_the_awaited_rank_is_the_root_cause(pool):
    pool.add("ab")
    job = submit(pool, "--env TIMEOUT=6 --max-failures 0")

    failure = job.until(lambda status: status["last_failure"])["last_failure"]
    assert (failure["kind"], failure["rank"], failure["victims"]) == ("hang", 1, [0]), failure


@pytest.mark.torch
@pytest.mark.long
def test_a_stall_comes_with_the_stack_and_so_does_the_time_out_after_it(pool):
    pool.add("ab")
    job = submit(pool, "--env TIMEOUT=45 --max-failures 0")

    stalled = event(pool, job, "stalled")
    assert stalled["rank"] == 1 and "in read_batch" in stalled["text"]
    assert "in <module>" in stalled["stack"] and "in <module>" in pool.do("events", job.id)
    failure = job.until(lambda status: status["last_failure"])["last_failure"]
    assert (failure["rank"], failure["message"]) == (1, stalled["stack"])


@pytest.mark.torch
@pytest.mark.long
@pytest.mark.parametrize("script", [DDP, IN_PLACE], ids=["cold", "in place"])
def test_a_slow_host_is_swapped_for_a_spare(pool, script):
    pool.add("abc")
    job = submit(pool, "--stragglers replace --env SLOW_HOST=b", script)

    straggler = event(pool, job, "straggler")
    assert (straggler["rank"], straggler["host"]) == (1, "b") and 0 < straggler["cost"] < 1
    assert "host b is a straggler" in event(pool, job, "reset")["text"]
    status = job.running(world=2, generation=1)
    assert (job.hosts(), status["failures"]) == (["a", "c"], 0)
    if script == IN_PLACE:
        until(lambda: job.logs().count("from step") == 4)
        assert job.logs().count("from step 0") == 2


@pytest.mark.torch
@pytest.mark.long
def test_a_slow_node_of_muster_torchrun_is_swapped_for_a_spare(pool):
    (pool.dir / "rank.py").write_text(DDP)
    flags = f"{c10d(local_endpoint(), 2)} --max-restarts 1 --preload none --stragglers replace"

    def node(name):
        words = *flags.split(), "--name", name, "rank.py"
        return pool.spawn("torchrun", *words, env={"SLOW_HOST": "b"})

    first, slow = node("a"), node("b")
    until(lambda: "on b is a straggler" in slow.output(), slow.output, patience=180)
    node("c")
    first.says(r"host b is a straggler; 2 -> 2 ranks, on (a, c|c, a)")


def test_the_flag_takes_two_words(pool):
    result = pool.muster("submit", "--min", 1, "--stragglers", "kill", "--", "true")
    assert result.returncode == 2 and "'kill' is not report or replace" in result.stderr
