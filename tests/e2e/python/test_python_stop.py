"""SIGTERM saves the last commit: at a cancel, a time limit and the end of a lease."""

import signal

import pytest
from pool import is_alive, until
from script_support import results_of, submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

# Rank 0 ends up in a collective that its peer never enters, and neither reaches another commit.
STALLS = """
@elastic
def train(state):
    while state.step < 3:
        state.step += 1
        state.own = state.step * 10 + RANK
        state.commit()
    state.step += 1
    print("stalled")
    if RANK == 1:
        time.sleep(600)
    dist.barrier()

train(State(step=0, own=PerRank(0), checkpoint="state.pt"))
"""


def stalled(pool, flags=""):
    pool.add("ab")
    job = submit(pool, f"--min 2 {flags}", STALLS)
    job.says("(?s)(stalled.*){2}")
    return job


def assert_saved(pool):
    import torch

    saved = torch.load(pool.dir / "state.pt", weights_only=False)
    assert saved["values"] == {"step": 3}
    assert [record["value", "own"] for record in saved["ranks"]["records"]] == [30, 31]
    assert not list(pool.dir.glob(".state.pt.*"))


def test_a_cancel_saves_once_without_waiting_for_a_commit(pool):
    job = stalled(pool, "--grace 1h")
    pool.do("cancel", job.id)
    job.wait()
    assert job.logs().count("saved commit 3") == 1
    assert_saved(pool)


@pytest.mark.long
def test_a_time_limit_saves(pool):
    job = stalled(pool, "--time-limit 60s")
    assert job.wait() == 1 and "--time-limit" in job.status()["detail"]
    assert_saved(pool)


@pytest.mark.parametrize(
    "is_waiting",
    [False, pytest.param(True, marks=pytest.mark.long)],
    ids=["in a step", "while short of hosts"],
)
def test_the_end_of_the_lease_saves(pool, is_waiting):
    pool.start("--host-timeout", "4s", "--lease", "8s")
    job = stalled(pool)
    pids = job.pids()
    if is_waiting:
        pool.agents[job.hosts()[1]].kill()
        job.says("waiting: needs 2")
    pool.coordinator.signal(signal.SIGSTOP)
    until(lambda: not any(map(is_alive, pids)))
    assert_saved(pool)


@pytest.mark.long
def test_a_survivor_that_waits_for_hosts_saves_for_all(pool):
    job = stalled(pool, "--grace 1h")
    pool.agents[job.hosts()[1]].kill()
    job.says("waiting: needs 2")
    pool.do("cancel", job.id)
    job.wait()
    assert_saved(pool)


@pytest.mark.long
def test_a_rank_that_was_left_behind_does_not_overwrite_a_newer_checkpoint(pool):
    job = stalled(pool)
    pool.add("c")
    ahead = "state = State(step=9, checkpoint='state.pt')\n"
    ahead += "elastic(lambda state: [state.commit() for _ in range(9)])(state)"
    results_of(submit(pool, "--min 1", ahead))
    newer = (pool.dir / "state.pt").read_bytes()
    pool.do("cancel", job.id)
    job.wait()
    assert (pool.dir / "state.pt").read_bytes() == newer


EXITS = """
@elastic
def train(state):
    while state.step < 3:
        state.step += 1
        state.own = state.step * 10 + RANK
        state.commit()
    state.step += 1
    dist.barrier()
    sys.exit(0)

train(State(step=0, own=PerRank(0), checkpoint="state.pt"))
"""


def test_a_function_that_ends_the_job_with_an_exit_saves_its_last_commit(pool):
    pool.agent("a", slots=2)
    assert submit(pool, "--min 2 --max-failures 0", EXITS).wait() == 0
    assert_saved(pool)


EXITS_WITH_SHARDS = """
@elastic
def train(state):
    state.shard(torch.nn.Linear(1, 1))
    while state.step < 3:
        state.step += 1
        state.commit()
    sys.exit(0)

train(State(step=0, checkpoint="state.pt"))
"""


def test_ranks_that_all_exit_save_their_shards(pool):
    import torch

    pool.agent("a", slots=2)
    job = submit(pool, "--min 2 --max-failures 0", EXITS_WITH_SHARDS)
    assert job.wait() == 0, job.logs()
    saved = torch.load(pool.dir / "state.pt")
    assert saved["values"]["step"] == 3
    assert (pool.dir / "state.pt.shards" / saved["shards"] / ".metadata").exists()


SHARDED = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

@elastic
def train(state):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = fully_shard(torch.nn.Linear(2, 2), mesh=mesh)
    state.shard(model)
    print("from", state.step, "with", torch.rand(()).item() == state.next)
    for _ in torch.utils.data.DataLoader(range(10**9), num_workers=1, generator=torch.Generator()):
        state.step += 1
        with torch.random.fork_rng(devices=[]):
            state.next = torch.rand(()).item()
        print(f"step {state.step}\\n", end="")  # One write, which no kill can cut.
        time.sleep(0.02)
        state.commit()

train(State(step=0, next=None, checkpoint="state.pt", checkpoint_every=10**6))
"""


def test_sharded_state_is_saved_at_the_next_commit_though_a_shell_wraps_it(pool):
    pool.add("ab")
    job = submit(pool, "--min 2 --grace 1h", SHARDED, wrapper=["sh", "-c", '"$@"; echo on', "sh"])
    job.says("step 3")
    pool.do("cancel", job.id)
    job.wait()
    assert "] on" not in job.logs()
    last = max(int(line.split()[-1]) for line in job.logs().splitlines() if "] step" in line)
    submit(pool, "--min 2", SHARDED).says(f"(?s)(from {last} with True.*){{2}}")


STEPS_WITHOUT_A_COPY = """
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=1)

@elastic
def train(state):
    while state.step < 3:
        optimizer.step()
        state.step += 1
        state.own = state.step * 10 + RANK
        if state.step == 3:
            print("stepped")
            wait_for(f"go-{RANK}")
            open(f"committing-{RANK}", "w").close()
        state.commit()
    time.sleep(600)

options = {"checkpoint": "state.pt", "copy": False}
train(State(model=model, optimizer=optimizer, step=0, own=PerRank(0), **options))
"""


@pytest.mark.long
def test_without_a_copy_it_waits_for_every_rank_s_part_of_the_commit(pool):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 2 --grace 1h", STEPS_WITHOUT_A_COPY)
    job.says("(?s)(stepped.*){2}")
    pool.do("cancel", job.id)
    pool.agents["a"].says("stopping its ranks")
    for rank in range(2):
        (pool.dir / f"go-{rank}").touch()
        until((pool.dir / f"committing-{rank}").exists)
    job.wait()
    assert_saved(pool)


HAS_ITS_OWN = """
import multiprocessing

@elastic
def train(state):
    state.step = 1
    state.commit()
    for _ in range(10):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        child.start(), child.terminate(), child.join()
        assert child.exitcode == -signal.SIGTERM and not os.path.exists("state.pt")
    signal.signal(signal.SIGTERM, lambda *_: (print("handled"), sys.exit(0)))
    print("ready")
    time.sleep(600)

train(State(step=0, checkpoint="state.pt"))
"""


def test_the_script_s_own_handler_and_children_work_as_ever(pool):
    pool.add("a")
    job = submit(pool, "--min 1 --max-failures 0 --grace 1h", HAS_ITS_OWN)
    job.says("ready")
    pool.do("cancel", job.id)
    job.wait()
    assert "handled" in job.logs() and "saved commit 1" in job.logs()
