"""Ranks are released from large Gloo messages, or else replaced.

LARGE_MODEL_MB=300 gives the model's size for a long run, and LARGE_KILLS the number of kills.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from pool import is_alive, until
from python_support import COLD, FORGIVING, pids_of
from script_support import results_of
from two_rank_support import PRELUDE, submit

MODEL_MB = int(os.environ.get("LARGE_MODEL_MB", "32"))
KILLS = int(os.environ.get("LARGE_KILLS", "8"))

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300 + 60 * KILLS)]

LARGE_DDP = """
class Model(torch.nn.Module):
    def __init__(self, megabytes):
        super().__init__()
        parts = (torch.zeros(1 << 20) for _ in range(megabytes // 4))
        self.parts = torch.nn.ParameterList(parts)

    def forward(self, factor):
        return factor * sum(part.sum() for part in self.parts)

@elastic
def train(state):
    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    is_over, first = torch.zeros(1), state.step
    while not is_over:
        began = time.monotonic()
        state.optimizer.zero_grad()
        ddp(-6).backward()
        state.optimizer.step()
        state.step += 1
        state.commit()
        if state.step == first + 2 and dist.get_rank() == 0:
            print(f"generation {os.environ['MUSTER_GENERATION']} takes", time.monotonic() - began)
        is_over += os.path.exists("stop")
        dist.all_reduce(is_over)
    return [bool((part == 6 * state.step).all()) for part in model.parts]

model = Model(int(sys.argv[1]))
train(State(model=model, optimizer=torch.optim.SGD(model.parameters(), lr=1), step=0))
"""


@pytest.mark.long
def test_survivors_of_a_large_all_reduce_keep_their_processes(pool):
    pool.agent("a", slots=3)
    program = [sys.executable, "-c", PRELUDE + LARGE_DDP, MODEL_MB]
    job, chance = pool.submit(f"{FORGIVING} {COLD} --min 3", program), random.Random(13)
    for generation in range(KILLS):
        step_time = float(job.says(rf"generation {generation} takes (\S+)\n")[1])
        pids = job.pids()
        victim = chance.choice(pids)
        time.sleep(chance.random() * step_time)
        os.kill(victim, signal.SIGKILL)
        job.says(f"generation {generation + 1} takes|is replaced|took longer")
        assert set(pids) - set(job.pids()) == {victim}, job.logs()
    (pool.dir / "stop").touch()
    assert results_of(job) == [[True] * (MODEL_MB // 4)] * 3
    assert "NO SURVIVING RANK" not in job.logs()


HALF_A_MESSAGE = """
import pathlib, signal
if os.environ["HIDES_GLOO"] == "True":
    muster.torch._internals.gloo_library = lambda: "libc.so.6"

def has_busy_thread():
    threads = pathlib.Path("/proc/self/task").iterdir()
    stats = [(path / "stat").read_text() for path in threads if path.name != str(os.getpid())]
    return any(stat.rpartition(")")[2].split()[0] != "S" for stat in stats)

@elastic
def train(state):
    if os.environ["MUSTER_GENERATION"] != "0":
        return
    large, way, other = torch.zeros(16 << 20), os.environ["WAY"], dist.new_group()
    if dist.get_rank() == 1:
        work = dist.broadcast(large, 0, None, True) if way == "forgotten" else dist.irecv(large, 0)
        dist.barrier(other)
        # Nothing is sent until one of Gloo's threads has said that it is ready to receive.
        while has_busy_thread():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGSTOP)
        work.wait()
        print("received")
    dist.barrier(other)
    while not os.path.exists("frozen"):
        time.sleep(0.01)
    if way == "send":
        dist.send(large, 1)
    elif way == "wait":
        dist.isend(large, 1).wait()
    else:
        dist.broadcast(large, 0, async_op=True)
        while not muster._agent.connect().poll():
            time.sleep(0.01)
    state.commit()

train(State())
"""


def unread_bytes(pid):
    ports = {each.laddr.port for each in psutil.Process(pid).net_connections()}
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return sum(int(row[4][9:], 16) for row in rows if int(row[1][-4:], 16) in ports)


def send_half_a_message(pool, way, hides_gloo=False):
    """Returns the job, the sender, and the receiver, which is stopped."""
    flags = f"--min 2 --grace 10m --env WAY={way} --env HIDES_GLOO={hides_gloo}"
    job = submit(pool, HALF_A_MESSAGE, flags)
    sender, receiver = pids_of(job.running(world=2))
    until(lambda: psutil.Process(receiver).status() == psutil.STATUS_STOPPED, job.logs)
    (pool.dir / "frozen").touch()
    until(lambda: unread_bytes(receiver) > 10_000, job.logs)
    return job, sender, receiver


def test_a_receive_that_is_partly_read_fails_and_its_rank_is_kept(pool):
    job, sender, receiver = send_half_a_message(pool, "send")
    os.kill(sender, signal.SIGKILL)
    until(lambda: not is_alive(sender))
    os.kill(receiver, signal.SIGCONT)
    assert job.wait() == 0, job.logs()
    assert receiver in job.pids()
    assert "received" not in job.logs()


@pytest.mark.long
def test_a_rank_is_released_from_a_collective_that_it_does_not_wait_for(pool):
    job, sender, receiver = send_half_a_message(pool, "forgotten")
    os.kill(receiver, signal.SIGKILL)
    assert job.wait() == 0, job.logs()
    assert sender in job.pids()


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("send", "still in a collective 5s after"),
        pytest.param("wait", "still in a collective 5s after", marks=pytest.mark.long),
        pytest.param("forgotten", "finalize took longer than 10s", marks=pytest.mark.long),
    ],
)
def test_a_rank_that_cannot_be_released_is_replaced_long_before_its_grace_ends(pool, way, reason):
    job, sender, receiver = send_half_a_message(pool, way, hides_gloo=True)
    assert "does not export the waits of Gloo's TCP transport, so a failure may" in job.logs()
    os.kill(receiver, signal.SIGKILL)
    assert job.wait() == 0, job.logs()
    assert sender not in job.pids()
    assert reason in job.logs()
    assert job.status()["failures"] == 1


WORKS_ALONE = """
from muster.torch._recovery import stuck
stuck.LOOK_EVERY = 0.05
long_enough = 4 * stuck.LOOKS * stuck.LOOK_EVERY

@elastic
def train(state):
    dist.barrier(async_op=True).wait()
    if os.environ["MUSTER_GENERATION"] == "0":
        die_once(1)
        while not muster._agent.connect().poll():
            time.sleep(0.01)
        time.sleep(long_enough)
        # One long call, from the frame in which DDP would wait for its all-reduces.
        weight = torch.ones(512, 512, requires_grad=True)
        began = time.monotonic()
        weight.detach().matrix_power(1 << 8)
        count = int(long_enough / (time.monotonic() - began)) + 1
        sum((weight / 512).matrix_power(1 << 8).sum() for _ in range(count)).backward()
    state.commit()

print("began")
train(State())
"""


@pytest.mark.long
def test_a_rank_that_sleeps_or_computes_keeps_its_grace(pool):
    job = submit(pool, WORKS_ALONE, "--min 2 --grace 10m")
    results_of(job)
    assert job.logs().count("began") == 3
