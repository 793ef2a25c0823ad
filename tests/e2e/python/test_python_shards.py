"""Sharded state comes back from the agents' memory, at any size, and otherwise from the disk."""

import contextlib
import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
from pool import ROOT, until
from python_support import COLD, FORGIVING
from script_support import results_of, submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(900)]

RANK = ROOT / "tests/e2e/support/shards_rank.py"
BATCH = 24
FREE = 10**6
FLAGS = f"{FORGIVING} {COLD}"


class Run:
    """Of shards_rank.py."""

    def __init__(self, pool, flags, *arguments):
        self.pool = pool
        self.job = pool.submit(f"{FLAGS} {flags}", [sys.executable, RANK, *arguments])

    def until(self, condition):
        def check():
            assert "raised an error" not in self.pool.coordinator.output(), self.job.logs()
            return condition()

        return until(check, self.job.logs)

    def set(self, name, number):
        (self.pool.dir / "next").write_text(str(number))
        (self.pool.dir / "next").replace(self.pool.dir / name)

    def steps(self):
        """Each as its generation, world size and number."""
        path = self.pool.dir / "steps"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def steps_again(self):
        return len(self.steps()) - len({number for *_, number in self.steps()})

    def trains(self, world):
        """Lets it go, and waits until it has taken new steps at that size."""
        taken = len(self.steps())
        self.set("limit", FREE)
        self.until(lambda: [s[1] for s in self.steps()[taken:][-3:]] == [world] * 3)

    def hold(self, copy="safe_step"):
        """Stops it just before a commit, where `copy` is the commit before. Returns that one."""
        while True:
            limit = self.steps()[-1][2]
            self.set("limit", limit)

            def committed(limit=limit):
                held = (int(path.name[5:]) - 1 for path in self.pool.dir.glob("held-*"))
                return max((step for step in held if step >= limit), default=None)

            step = self.until(committed)

            def has_kept_up(step=step):
                return not copy or (self.job.status()["memory_checkpoint"] or {}).get(copy) == step

            # On a busy machine it may have been skipped.
            with contextlib.suppress(TimeoutError):
                until(has_kept_up, patience=2)
                return step

    def strike(self, fault, *ranks):
        """Returns once the next generation has taken a step, with that step's number."""
        status = self.job.status()
        for rank in ranks:
            fault(self.pool, status["ranks"][rank])
        return self.until(lambda: [s for s in self.steps() if s[0] > status["generation"]])[0][2]

    def finish(self):
        """Returns how far each rank's weights and buffers are from those of an undisturbed run.

        The disk has only rank 0's batch-norm statistics.
        """
        self.set("end", max(number for *_, number in self.steps()) + 2)
        self.set("limit", FREE)
        waited = self.pool.muster("wait", self.job.id, "--json")
        assert waited.returncode == 0, self.job.logs()
        results = json.loads(waited.stdout)["results"]
        assert sum(each["samples"] for each in results) == BATCH * results[0]["steps"]
        return [each["difference"] for each in results]

    def sources(self):
        return re.findall(r"resuming from commit \d+ in (\w+|/)", self.job.logs())


def kill_rank(_pool, rank):
    os.kill(rank["pid"], signal.SIGKILL)


def lose_host(pool, rank):
    pool.agents[rank["host"]].kill()


def test_a_killed_rank_and_a_lost_host_cost_a_step_each_and_change_no_bit(pool):
    pool.add("abc")
    run = Run(pool, "--min 2", "noisy", 2)
    for fault, rank, copy in (kill_rank, 1, "step"), (lose_host, 0, "safe_step"):
        run.trains(2)
        committed = run.hold(copy)
        assert run.strike(fault, rank) == committed + 1
    assert run.finish() == [0, 0]
    assert run.steps_again() == 2
    assert run.sources() == ["memory"] * 2
    assert len(list(pool.dir.glob("state.pt.shards/*/.metadata"))) == 3


@pytest.mark.long
def test_through_3_2_4_and_1_ranks(pool):
    pool.add("abc")
    run = Run(pool, "--min 1 --max 4", "plain")
    run.trains(3)
    committed = run.hold()
    assert run.strike(lose_host, 1) == committed + 1
    run.trains(2)
    run.hold()
    pool.add("de")
    run.trains(4)
    # Growth does not wait for the disk, and a drain does.
    assert not (pool.dir / "state.pt").exists()
    for host in run.job.hosts()[:3]:
        pool.do("drain", host)
    run.trains(1)
    assert (pool.dir / "state.pt").exists()
    assert max(run.finish()) < 1e-9
    assert run.steps_again() == 1
    assert set(run.sources()) == {"memory"}


@pytest.mark.long
def test_with_every_copy_lost_it_goes_on_from_the_disk_and_says_why(pool):
    pool.add("ab")
    run = Run(pool, "--min 2", "noisy", 4)
    run.until((pool.dir / "state.pt").exists)
    run.hold()
    for name in "ab":
        pool.agents[name].kill()
    pool.add("cd")
    run.trains(2)
    assert run.finish()[0] == 0
    assert re.search(r"resuming from commit \d+ in \S+state.pt, since no host", run.job.logs())


def flip_bits(pool):
    """In every shard, beyond the first block, which has its index."""
    for agent in pool.agents.values():
        for path in Path(f"/proc/{agent.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if "muster-shard" in os.readlink(path):
                    with path.open("r+b") as memory:
                        byte = os.pread(memory.fileno(), 1, 270_000)[0]
                        os.pwrite(memory.fileno(), bytes([byte ^ 4]), 270_000)


@pytest.mark.long
def test_shards_with_a_flipped_bit_are_passed_over_at_no_further_failure(pool):
    pool.add("ab")
    run = Run(pool, "--min 2", "noisy", 4)
    run.until((pool.dir / "state.pt").exists)
    run.hold()
    flip_bits(pool)
    run.strike(kill_rank, 1)
    assert run.finish()[0] == 0
    assert re.search(r"state.pt, since step \d+ in memory cannot be read", run.job.logs())
    assert run.job.status()["failures"] == 1


@pytest.mark.long
def test_with_nothing_kept_anywhere_it_starts_from_the_beginning(pool):
    pool.add("ab")
    run = Run(pool, "--min 2", "noisy")
    run.trains(2)
    committed = run.hold()
    assert run.strike(kill_rank, 1) == committed + 1
    run.hold()
    flip_bits(pool)
    status = run.job.status()
    kill_rank(pool, status["ranks"][1])
    # The survivor has had a later state, of which nothing may stay.
    run.job.says("so this process is replaced by one")
    run.trains(2)
    assert run.finish() == [0, 0]
    assert [number for *_, number in run.steps()].count(1) == 2


@pytest.mark.long
def test_state_that_does_not_fit_goes_to_the_disk_with_one_line(pool):
    pool.add("ab")
    run = Run(pool, "--min 2 --checkpoint-memory 64K", "noisy", 4)
    run.until((pool.dir / "state.pt").exists)
    run.hold(copy=None)
    run.strike(kill_rank, 1)
    assert run.finish()[0] == 0
    assert run.sources() == ["/"]
    (line,) = re.findall(r"no more commits go to memory.*", run.job.logs())
    assert "--checkpoint-memory" in line


RETURNS_EARLY = """
@elastic
def train(state):
    if state.step == 0:
        layer = torch.nn.Linear(1, 1)
        state.shard(layer)
        torch.nn.init.constant_(layer.weight, 7)
        state.step = 1
        state.commit()
        die_once()

train(State(step=0, checkpoint="state.pt"))
"""


@pytest.mark.long
def test_a_job_that_had_only_its_last_save_to_do_still_does_it(pool):
    import torch
    from torch.distributed.checkpoint import load

    pool.add("a")
    results_of(submit(pool, "--min 1", RETURNS_EARLY))
    saved, weights = torch.load(pool.dir / "state.pt"), {"weight": torch.zeros(1, 1)}
    load({"model": weights}, checkpoint_id=pool.dir / "state.pt.shards" / saved["shards"])
    assert (saved["values"]["step"], weights["weight"].item()) == (1, 7)


OWN_LOOP = """
import os, time, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from muster.torch.checkpoint import MemoryReader, MemoryWriter

device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
mesh = init_device_mesh(device, (dist.get_world_size(),))
start = torch.arange(35.0, device=device).view(5, 7)
reader = MemoryReader()
# Each generation cuts the tensor the other way.
cut = Shard(int(os.environ["MUSTER_GENERATION"]) % 2)
state = {"weights": distribute_tensor(start.clone(), mesh, [cut]), "step": 0}
if reader.step is not None:
    dcp.load(state, storage_reader=reader)
    is_right = torch.equal(state["weights"].full_tensor(), start + state["step"])
    print(f"{dist.get_world_size()} ranks have step {state['step']}: {is_right}", flush=True)
    dist.barrier()
    os._exit(0)
for state["step"] in range(1, 6):
    state["weights"] += 1
    dcp.save(state, storage_writer=MemoryWriter(state["step"]))
print("saved", flush=True)
time.sleep(600)
"""


@pytest.mark.long
def test_a_script_with_its_own_loop_resumes_from_memory_at_another_size(pool):
    pool.add("ab")
    job = pool.submit(f"{FLAGS} --min 2 --max 3", [sys.executable, "-c", OWN_LOOP])
    job.says("(?s)saved.*saved")
    pool.add("c")
    assert job.wait() == 0, job.logs()
    assert job.logs().count("3 ranks have step 5: True") == 3
    assert "resuming from step 5 in memory" in job.logs()


SWEEP = """
@elastic
def train(state, rate):
    while state.step < 3:
        state.step += 1
        state.total += rate
        state.commit()
        if (rate, state.step) == (10, 2):
            die_once()
    return state.total

for rate in 1, 10, 100, 1000:
    if not os.path.exists(f"total-{rate}"):
        total = train(State(step=0, total=0), rate)
        with open(f"total-{rate}", "w") as file:
            print(total, file=file)
        if rate == 100:
            die_once("died between runs")
"""


@pytest.mark.long
def test_no_run_of_a_sweep_goes_on_from_anothers_commit(pool):
    pool.add("a")
    results_of(submit(pool, "--min 1 --backoff 0 --max-failures 9", SWEEP))
    totals = {int(path.name[6:]): int(path.read_text()) for path in pool.dir.glob("total-*")}
    assert totals == {1: 3, 10: 30, 100: 300, 1000: 3000}


GOES_ON_SAVING = """
@elastic
def train(state):
    state.shard(torch.nn.Linear(1, 1))
    while not os.path.exists("state.pt") and state.step < 1000:
        state.step += 1
        state.commit()
        die_once()
        time.sleep(0.01)
    return state.step

train(State(step=0, checkpoint="state.pt", checkpoint_every=3))
"""


@pytest.mark.long
def test_shards_that_are_left_from_a_longer_run_put_off_no_checkpoint(pool):
    left_over = pool.dir / "state.pt.shards/5000-0"
    left_over.mkdir(parents=True)
    (left_over / ".metadata").touch()
    pool.add("a")
    assert results_of(submit(pool, "--min 1", GOES_ON_SAVING))[0] < 1000
