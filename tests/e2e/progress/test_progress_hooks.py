"""What muster sees of PyTorch scripts that know nothing of it."""

import os
import re
import select
import signal
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest
from http_support import Site
from pool import ROOT, until
from python_support import COLD, FORGIVING

pytestmark = [pytest.mark.torch, pytest.mark.slow]
RANK = Path(__file__).with_name("progress_rank.py")


def train(pool, flags, arguments):
    return pool.submit(f"{FORGIVING} {flags}", [sys.executable, RANK, *arguments.split()])


def logged_steps(pool):
    """Rank 0's, as (step, began, ended, generation)."""
    path = pool.dir / "steps-0"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [tuple(map(float, line.split())) for line in lines]


def kill(pid):
    """Returns the time of its exit. Nothing shows before, and a busy kernel may take 0.4 s."""
    process = os.pidfd_open(pid)
    os.kill(pid, signal.SIGKILL)
    exited = select.select([process], [], [], 60)[0]
    os.close(process)
    assert exited
    return time.time()


def test_steps_are_counted_and_a_hang_is_found_with_no_package(pool):
    pool.add("a")
    flags = f"{COLD} --min 1 --hang-timeout 4s --max-failures 0"
    job = train(pool, flags, "--wrap none --save-every 2")
    status = job.until(lambda status: (status["step"] or 0) > 5)
    (pool.dir / f"hang-{status['ranks'][0]['pid']}").touch()

    assert job.wait() != 0
    status, last = job.status(), logged_steps(pool)[-1][0]
    assert status["step"] == status["ranks"][0]["step"] == last
    assert status["last_failure"]["kind"] == "hang"
    assert f"after step {last:.0f}" in status["last_failure"]["summary"]
    assert not status["goodput_is_upper_bound"]
    assert all(status["lost_seconds"][cause] > 0 for cause in ("imports", "saving", "pauses"))


@pytest.mark.long
def test_an_optimizer_without_a_count_gives_an_upper_bound(pool):
    pool.add("a")
    job = train(pool, f"{COLD} --min 1", "--wrap none --optimizer SGD")
    assert job.until(lambda status: status["step"])["goodput_is_upper_bound"]
    assert re.search(r"Goodput +at most \d", pool.do("status", job.id))


@pytest.mark.long
@pytest.mark.parametrize("wrap", ["ddp", "fsdp"])
@pytest.mark.in_place
def test_the_peers_of_a_slow_rank_are_seen_to_wait(pool, wrap):
    site = Site(pool)
    pool.add("ab")
    job = train(pool, f"{COLD} --min 2", f"--wrap {wrap} --slow-rank 1")
    ranks = job.until(lambda status: (status["step"] or 0) > 30)["ranks"]
    rows = site.api(f"jobs/{job.id}/steps")["rows"]
    waits = [sorted(row["wait_seconds"][2:25])[11] for row in rows]
    assert 0.07 < waits[0] - waits[1] < 0.13

    (pool.dir / f"hang-{ranks[1]['pid']}").touch()
    ranks = job.until(lambda status: (status["ranks"][0]["waiting_seconds"] or 0) > 2)["ranks"]
    assert ranks[0]["collectives"] == ranks[1]["collectives"] + 1
    assert (ranks[0]["wait"], ranks[1]["waiting_seconds"]) == (1, None)


@pytest.mark.long
def test_a_rank_whose_gpu_is_a_fifth_slower_is_the_straggler(pool):
    pool.add("ab")
    flags = f"{COLD} --min 2 --max-failures 0 --env PYTHONPATH={ROOT}/tests/standins"
    job = pool.submit(flags, [sys.executable, RANK.with_name("timed_gpu_rank.py")])
    until(lambda: "straggler" in job.logs(), job.logs, patience=240)
    rank, cost = job.says(r"rank (\d) on \w is a straggler.* (\d+)% of its time").groups()
    assert rank == "1" and int(cost) == pytest.approx(17, abs=5)


@pytest.mark.long
@pytest.mark.in_place
def test_the_compiler_and_the_results_are_as_without_hooks(pool):
    pool.add("a")
    script = [sys.executable, RANK.with_name("compiled_rank.py")]
    printed, steps = {}, {}
    for hooks in "on", "off":
        job = pool.submit(f"{COLD} --min 1 --max-failures 0 --python-hooks {hooks}", script)
        job.until(lambda status: status["started_at"])
        until(lambda job=job: job.status()["ended_at"], patience=300)
        assert job.wait() == 0, job.logs()
        printed[hooks], steps[hooks] = pool.do("logs", job.id), job.status()["step"]
    assert printed["on"] == printed["off"] and "True" in printed["on"]
    assert steps == {"on": 4, "off": None}  # No backward pass follows that optimizer's fifth.


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "flags, arguments",
    [(COLD, ""), ("", ""), ("", "--in-place"), ("", "--in-place --optimizer SGD")],
    ids=["cold", "warm", "in-place", "in-place-sgd"],
)
def test_goodput_under_faults_is_what_the_ranks_own_logs_give(pool, flags, arguments):
    pool.add("ab")
    job = train(pool, f"--min 2 {flags}", f"--save-every 50 {arguments}")

    def await_steps(generation):
        """Until it is well past a save."""

        def has_come():
            steps = [step for step, *_, each in logged_steps(pool) if each == generation]
            return len(steps) > 50 and steps[-1] % 50 > 30

        until(has_come, job.logs, patience=300)

    for generation in 0, 1:
        if flags != COLD and generation == 0:
            until(lambda: "have done their imports" in pool.agents["b"].output(), patience=300)
        await_steps(generation)
        died_at = kill(job.pids()[1])
    await_steps(2)
    (pool.dir / "end").touch()
    assert job.wait() == 0

    status, steps = job.status(), logged_steps(pool)
    began, ended = (datetime.fromisoformat(status[key]) for key in ("started_at", "ended_at"))
    lifetime = (ended - began).total_seconds()
    kept = sum({step: end - begin for step, begin, end, _ in steps}.values())
    repeated = sum(end - begin for _, begin, end, _ in steps) - kept
    reset = next(end for _, _, end, generation in steps if generation == 2) - died_at
    print(f"goodput {status['goodput']:.3f}, by the logs {kept / lifetime:.3f}")
    print(f"repeated {repeated:.2f}, reset {reset:.2f}", status["last_reset_seconds"])
    print(status["lost_seconds"])
    assert status["goodput"] == pytest.approx(kept / lifetime, abs=0.05)
    assert status["lost_seconds"]["repeated"] == pytest.approx(repeated, abs=0.05 * lifetime)
    assert status["last_reset_seconds"] == pytest.approx(reset, abs=0.5)


PREPARATIONS = {
    "to_load_into": """
from torch.distributed.checkpoint.state_dict import get_state_dict
get_state_dict(model, optimizer)
assert optimizer.state
take_steps()
""",
    "to_warm_up": """
import muster.torch
muster.torch.elastic(lambda state: take_steps())(muster.torch.State(model=model))
""",
}
THREE_STEPS = """
import torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
def take_steps():
    model(torch.ones(1)).backward()
    for _ in range(3):
        optimizer.step()
"""


@pytest.mark.long
@pytest.mark.parametrize("kind", PREPARATIONS)
def test_a_step_that_only_prepares_is_not_counted(pool, kind):
    pool.add("a")
    script = [sys.executable, "-c", THREE_STEPS + PREPARATIONS[kind]]
    job = pool.submit(f"{COLD} --min 1 --max-failures 0", script)
    assert job.wait() == 0, job.logs()
    assert job.status()["step"] == 3
