"""The example scripts of both trainers, resized while they run."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from forked_job import Job as Rows
from pool import ROOT, until

pytestmark = [pytest.mark.torch, pytest.mark.timeout(1200)]

ENDLESS = 10**7
# Importing either framework takes minutes on a loaded machine.
PATIENCE = 500


def huggingface(steps=ENDLESS, save_every=ENDLESS, callback=False):
    flags = f"""
        --block_size 8 --per_device_train_batch_size 1 --optim sgd --use_cpu --disable_tqdm true
        --output_dir saved --save_total_limit 2 --logging_steps 1 --report_to none
        --max_steps {steps} --save_steps {save_every} --muster_callback {callback}"""
    script = ROOT / "examples/huggingface_train.py"
    return [sys.executable, script, "--text", ROOT / "README.md", *flags.split()]


def lightning(steps=ENDLESS, save_every=ENDLESS, callback=False):
    flags = f"--checkpoints saved --steps {steps} --save-every {save_every} --accumulate 3"
    flags += " --muster-callback" * callback
    return [sys.executable, ROOT / "examples/lightning_train.py", *flags.split()]


def steps_of(log):
    """Pairs of a step and the world size that took it."""
    found = re.findall(r"step (\d+) on (\d+) ranks", log)
    return [(int(step), int(world)) for step, world in found]


def trains(job, world, count):
    """Waits until that many more steps have been taken at that size."""
    before = len(steps_of(job.logs()))

    def has_trained():
        # Asking without pause would take a core from the ranks.
        time.sleep(0.5)
        assert job.status()["ended_at"] is None, job.logs()[-5000:]
        return [size for _, size in steps_of(job.logs())[before:]].count(world) >= count

    until(has_trained, lambda: job.logs()[-5000:], PATIENCE)


def ends(job):
    until(lambda: job.status()["ended_at"], lambda: job.logs()[-5000:], PATIENCE)
    return job.status()


def cancel(job):
    job.pool.do("cancel", job.id)
    return ends(job)


def assert_no_step_lost(log):
    numbers = [step for step, _ in steps_of(log)]
    assert numbers == list(range(1, len(numbers) + 1))


def reports_of(job):
    events = map(json.loads, job.pool.do("events", job.id, "--json").splitlines())
    return [event for event in events if event["kind"] == "report"]


@pytest.mark.parametrize(
    ("script", "save_every", "old", "new"), [(huggingface, 2, 1, 2), (lightning, 20, 2, 1)]
)
def test_a_stock_script_resumes_from_its_checkpoint_after_a_resize(
    pool, script, save_every, old, new
):
    pool.add("ab")
    job = pool.submit(f"--min {old} --max-failures 0 --grace 5s", script(save_every=save_every))
    trains(job, world=old, count=save_every + 1)
    pool.do("scale", job.id, "--min", new, "--max", new)
    trains(job, world=new, count=2)

    steps = steps_of(job.logs())
    last = max(step for step, world in steps if world == old)
    saved = min(step for step, world in steps if world == new) - 1
    assert saved % save_every == 0 and max(save_every, last - save_every) <= saved <= last
    assert (job.status()["generation"], job.status()["failures"]) == (1, 0)


@pytest.mark.parametrize(("script", "report_every"), [(huggingface, 1), (lightning, 50)])
def test_with_the_callback_a_planned_resize_loses_no_step(pool, script, report_every):
    pool.agent("a")
    flags = "--min 1 --max 2 --settle 0 --max-failures 0 --grace 10m"
    job = pool.submit(flags, script(callback=True))
    trains(job, world=1, count=report_every)
    pool.agent("b")
    trains(job, world=2, count=2)
    pool.do("drain", "a")
    trains(job, world=1, count=2)
    status = cancel(job)

    assert (status["generation"], status["last_failure"]) == (2, None)
    assert_no_step_lost(job.logs())
    report = reports_of(job)[0]
    assert (report["rank"], report["data"]["step"]) == (0, report_every)
    assert report["data"]["loss"] > 0

    # The cancel was a notice too, and the end of training is still the end of a job.
    last, _ = steps_of(job.logs())[-1]
    rest = pool.submit("--min 1 --max-failures 0", script(steps=last + 1, callback=True))
    assert (ends(rest)["state"], rest.status()["generation"]) == ("succeeded", 0), rest.logs()
    assert steps_of(rest.logs()) == [(last + 1, 1)]


@pytest.mark.parametrize("script", ["huggingface", "lightning"])
def test_a_job_that_grows_moves_and_shrinks_uses_each_sample_once_and_ends(pool, script):
    pool.agent("a", slots=2)
    # The third notice comes at the job's last step.
    command = [sys.executable, Path(__file__).with_name("tiny_rank.py"), script, 3, 5, 10]
    job = pool.submit("--min 1 --max-failures 0 --settle 0 --grace 10m", command)

    def waits(generation):
        path = pool.dir / f"waiting-{generation}"
        until(lambda: path.exists() or job.status()["ended_at"], job.logs, PATIENCE)
        assert path.exists(), job.logs()

    waits(0)
    pool.do("scale", job.id, "--min", 2, "--max", 2)
    waits(1)
    pool.agent("b", slots=2)
    pool.do("drain", "a")
    waits(2)
    pool.do("scale", job.id, "--min", 1, "--max", 1)

    assert ends(job)["state"] == "succeeded", job.logs()
    rows = Rows(pool.dir, script=None)
    rows.assert_each_sample_once(64, 1)
    assert [(row["start"], row["step"]) for row in rows.rows("weights")] == [(3, 10)]


def test_a_job_whose_ranks_read_their_own_parts_keeps_its_size_and_returns_to_it(pool):
    pool.agent("a")
    command = [sys.executable, Path(__file__).with_name("tiny_rank.py"), "lightning"]
    flags = "--min 1 --max 2 --max-failures 0 --settle 0 --grace 10m --env IN_PARTS=1"
    job = pool.submit(flags, [*command, 3])
    until((pool.dir / "waiting-0").exists, job.logs, PATIENCE)
    job.says("keeps a size of 1 rank")
    cancel(job)

    pool.agent("b")
    job = pool.submit(flags, command)
    assert ends(job)["state"] == "succeeded", job.logs()
    assert "2 -> 1 rank" in job.logs()
    Rows(pool.dir, script=None).assert_each_sample_once(64, 1)


def test_a_stranger_s_signal_to_one_rank_saves_all_and_does_not_finish_the_job(pool):
    pool.add("ab")
    job = pool.submit("--min 2 --max-failures 1", lightning(callback=True))
    trains(job, world=2, count=2)
    os.kill(job.pids()[1], signal.SIGTERM)
    until(lambda: job.status()["generation"] == 1, job.logs, PATIENCE)
    trains(job, world=2, count=2)

    failure = job.status()["last_failure"]
    assert (failure["rank"], failure["exit_code"]) == (1, 128 + signal.SIGTERM)
    assert_no_step_lost(job.logs())


@pytest.mark.parametrize("script", [huggingface, lightning])
def test_the_callback_s_heartbeats_let_the_watchdog_find_a_frozen_rank(pool, script):
    pool.agent("a")
    flags = "--min 1 --max-failures 0 --hang-timeout 5s --startup-timeout 1h"
    job = pool.submit(flags, script(callback=True))
    until(lambda: len(steps_of(job.logs())) >= 2 or job.status()["ended_at"], job.logs, PATIENCE)
    # On a loaded machine a step can outlast the time-out by itself, which shows as much.
    if not job.status()["ended_at"]:
        os.kill(job.pids()[0], signal.SIGSTOP)
    failure = ends(job)["last_failure"]
    assert failure["kind"] == "hang" and re.search(r"after step \d", failure["summary"])


@pytest.mark.parametrize("script", [huggingface, lightning])
def test_outside_muster_the_callback_does_nothing(pool, script):
    env = {**pool.env, "MUSTER_LIBRARY": "/nonexistent"}
    command = script(steps=2, callback=True)
    result = subprocess.run(command, env=env, cwd=pool.dir, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert steps_of(result.stdout) == [(1, 1), (2, 1)]


def step_in(checkpoint):
    return torch.load(checkpoint)["global_step"]


def test_a_notice_by_another_signal_saves_without_harm_to_a_linked_checkpoint(pool):
    pool.agent("a")
    script = [sys.executable, Path(__file__).with_name("unusual_lightning_rank.py")]
    job = pool.submit("--min 1 --notice-signal USR1 --grace 10m", script)
    trains(job, world=1, count=11)
    pool.do("drain", "a")
    pool.host_becomes("a", "drained")

    last, _ = steps_of(job.logs())[-1]
    assert [step_in(pool.dir / f"saved/{name}.ckpt") for name in ("best", "last")] == [5, last]
    assert any("val/loss" in report["data"] for report in reports_of(job))


def test_importing_muster_imports_no_framework():
    code = "import sys, muster; assert not {'torch', 'transformers', 'lightning'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
