"""Elastic functions at their edges: exits, last commits, second calls and caught errors."""

import pytest
from pool import until
from script_support import results_of
from two_rank_support import submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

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


@pytest.mark.long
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


@pytest.mark.long
def test_a_replacement_is_not_mixed_into_a_later_call(pool):
    job = submit(pool, TWO_CALLS)
    assert results_of(job) == [2, 2]
    assert "elastic call 2 and others in call 1" in job.logs()


DIES_WRITING = """
save = torch.save
torch.save = lambda *args, **more: (state.step == 4 and die_once(0), save(*args, **more))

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


@pytest.mark.long
def test_growth_and_a_death_after_the_last_step_keep_the_result(pool):
    job = submit(pool, RETURNS_ITS_LOSS, "--min 2 --max 3 --settle 0 --max-failures 1")
    until((pool.dir / "last").exists, job.logs)
    pool.add("b")
    results = results_of(job)
    assert results == [{"loss": 4}] * max(len(results), 2)
    assert job.status()["generation"] >= 2


WAITS_ALONE = """
import datetime

@elastic
def train(state):
    dist.barrier()
    impatient = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if dist.get_rank() == 1:
        dist.recv(torch.ones(1), 0)
    total(impatient)

train(State())
"""


@pytest.mark.long
def test_a_time_out_shows_where_the_rank_waited(pool):
    job = submit(pool, WAITS_ALONE, "--min 2 --max-failures 0")
    assert job.wait() == 1
    assert ", in total" in job.logs()


EXITS_DURING_A_COLLECTIVE = """
elastic(lambda state: None)(State())
if dist.get_rank() == 0:
    # Gloo's thread is left with the last reference to the tensor, and needs the GIL to drop it.
    dist.all_reduce(torch.ones(3), async_op=True)
    destroy = dist.destroy_process_group
    dist.destroy_process_group = lambda: (open("exiting", "w").close(), destroy())
    if os.environ["DESTROYER"] == "script":
        dist.destroy_process_group()
else:
    while not os.path.exists("exiting"):
        time.sleep(0.01)
    dist.all_reduce(torch.ones(3))
"""


@pytest.mark.parametrize("destroyer", ["muster", pytest.param("script", marks=pytest.mark.long)])
def test_a_rank_exits_though_a_gloo_thread_needs_the_gil(pool, destroyer):
    flags = f"--min 2 --max-failures 0 --env DESTROYER={destroyer}"
    job = submit(pool, EXITS_DURING_A_COLLECTIVE, flags)
    assert job.wait() == 0, job.logs()


@pytest.mark.long
def test_the_rehearsal_leaves_no_rank_in_the_flight_recorder(pool):
    job = submit(pool, "elastic(lambda state: total())(State())")
    assert results_of(job) == [2, 2]
    assert "global rank changed" not in job.logs()
