"""The unmodified DDP example on Gloo, through every kind of change and fault."""

import os
import re
import signal
import sys

import psutil
import pytest
from pool import ROOT, is_alive, until

STEPS = 120
TRAIN = [sys.executable, ROOT / "examples/ddp_train.py", "--steps", STEPS, "--log-every", 1]
TRAIN += ["--checkpoint-every", STEPS]
# Slow for as long as the file exists, so that training outlasts the faults on any machine.
PACED = 'exec "$@" $(test -e slow && echo --step-time 0.5 --checkpoint-every 1)'


def trains(job, generation, hosts):
    """Waits until that generation has taken steps on those hosts, and so has saved one."""
    job.running(world=len(hosts), generation=generation)
    assert job.hosts() == list(hosts)
    opening = f"reset {generation}:" if generation else "started"
    job.says(rf"(?s)^muster: {opening}(.*?step \d+ world {len(hosts)} ){{2}}")


def whole_host(agent):
    process = psutil.Process(agent.pid)
    return [process, *process.children(recursive=True)]


@pytest.mark.torch
@pytest.mark.timeout(600)
def test_a_disturbed_run_ends_with_the_weights_of_a_steady_one(pool):
    import torch

    pool.start("--host-timeout", "4s")
    pool.agent("a")
    (pool.dir / "slow").touch()
    saving = ["--checkpoint", "disturbed.pt"]
    flags = "--min 1 --max 3 --settle 0 --max-failures 1 --blacklist-after 0"
    job = pool.submit(flags, ["sh", "-c", PACED, "sh", *TRAIN, *saving])
    trains(job, 0, "a")
    pool.agent("b")
    trains(job, 1, "ab")
    pool.agent("c")
    trains(job, 2, "abc")

    pool.agents["c"].kill()
    trains(job, 3, "ab")
    os.kill(job.pids()[1], signal.SIGKILL)
    trains(job, 4, "ab")
    failure = job.status()["last_failure"]
    assert (failure["kind"], failure["rank"], failure["signal"]) == ("signal", 1, signal.SIGKILL)

    frozen, frozen_rank = whole_host(pool.agents["b"]), job.pids()[1]
    try:
        for process in frozen:
            process.suspend()
        trains(job, 5, "a")
    finally:
        for process in reversed(frozen):
            process.resume()
    trains(job, 6, "ab")
    assert not is_alive(frozen_rank)

    (pool.dir / "slow").unlink()
    pool.agents["a"].kill()
    until(lambda: job.status()["generation"] == 7)
    assert job.wait() == 0
    status = job.status()
    assert (job.hosts(), status["failures"]) == (["b"], 1)
    assert re.findall(r"step (\d+) world", job.logs()).count("1") == 1

    pool.do("run", "--min", 1, "--", *TRAIN, "--checkpoint", "steady.pt")
    disturbed, steady = (torch.load(pool.dir / name) for name in ("disturbed.pt", "steady.pt"))
    assert disturbed["step"] == STEPS
    torch.testing.assert_close(disturbed["model"], steady["model"])
