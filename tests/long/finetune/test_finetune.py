"""A real fine-tune comes out right, with no flag but its size."""

import json
import os
import re
import signal
import sys
import time

import pytest
from pool import ROOT, until

pytestmark = [pytest.mark.torch, pytest.mark.timeout(3600)]

PATIENCE = 900
# The last step is one micro-batch of one sample, so that two of three shares only pad.
SAMPLES, STEPS = 49, 9


def submit(pool, flags, samples=SAMPLES):
    arguments = f"--block 32 --batch 3 --accumulate 2 --samples {samples}".split()
    script = ROOT / "examples/elastic_finetune.py"
    texts = sorted((ROOT / "docs").glob("*.md"))
    return pool.submit(flags, [sys.executable, script, *texts, *arguments])


def steps_of(job):
    found = re.findall(r"step (\d+) on (\d+) ranks", job.logs())
    return [(int(step), int(world)) for step, world in found]


def wait_until(job, condition):
    def holds():
        # Asking without pause would take a core from the ranks.
        time.sleep(0.3)
        return condition()

    until(holds, job.logs, PATIENCE)


def takes_steps(job, world, count=1):
    """In a generation that has begun by now, or a later one."""
    before = len(steps_of(job))

    def has_taken_them():
        assert job.status()["ended_at"] is None, job.logs()
        return [size for _, size in steps_of(job)[before:]].count(world) >= count

    wait_until(job, has_taken_them)


def goes_on(job, generation):
    wait_until(job, lambda: job.status()["generation"] == generation)
    takes_steps(job, world=3)


def result_of(job):
    wait_until(job, lambda: job.status()["ended_at"])
    first, *rest = json.loads(job.pool.do("wait", job.id, "--json"))["results"]
    assert all(result == first for result in rest)
    return first


def test_at_a_fixed_size_faults_change_no_bit(pool):
    pool.add("abcde")
    job = submit(pool, "--min 3")
    takes_steps(job, world=3, count=2)
    os.kill(job.pids()[0], signal.SIGKILL)
    goes_on(job, generation=1)
    pool.agents[job.hosts()[1]].kill()
    goes_on(job, generation=2)
    pool.do("drain", job.hosts()[0])
    goes_on(job, generation=3)
    disturbed = result_of(job)

    assert "NO SURVIVING RANK" not in job.logs() and "began as rank" not in job.logs()
    assert len(steps_of(job)) <= STEPS + 2
    assert (disturbed["steps"], disturbed["uses"]) == (STEPS, [1])
    steady = submit(pool, "--min 3")
    assert disturbed == result_of(steady)
    assert steady.status()["generation"] == 0


def test_through_growth_and_shrinkage_each_sample_is_used_once(pool):
    pool.add("ab")
    job = submit(pool, "--min 1 --max 3", samples=2 * SAMPLES - 1)
    takes_steps(job, world=2)
    pool.add("c")
    takes_steps(job, world=3)
    pool.agents[job.hosts()[0]].kill()
    takes_steps(job, world=2)
    pool.do("drain", job.hosts()[0])
    takes_steps(job, world=1)

    result = result_of(job)
    assert (result["steps"], result["uses"]) == (2 * STEPS - 1, [1])
