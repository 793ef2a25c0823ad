"""PyTorch's own imports are found fit to be done early."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from pool import is_alive, until
from python_support import Training, pids_of
from warm_support import await_successors, early_interpreters

pytestmark = [pytest.mark.torch, pytest.mark.slow]


def test_a_ddp_script_with_data_loaders(pool):
    pool.env.pop("OMP_NUM_THREADS", None)
    agent = pool.agent("a", slots=2)
    script = Path(__file__).with_name("warm_torch_rank.py")
    job = pool.submit("--min 2 --max-failures 1", [sys.executable, script])
    until(lambda: all((pool.dir / f"view.0.{rank}").exists() for rank in (0, 1)), job.logs)
    await_successors(agent, job)
    os.kill(job.pids()[0], signal.SIGKILL)

    assert job.wait() != 0
    assert "ValueError: recorded" in job.status()["last_failure"]["message"]
    views = [json.loads(path.read_text()) for path in sorted(pool.dir.glob("view.*"))]
    assert [view["had_late_imports"] for view in views] == [False, False, True, True]
    assert len({draw for view in views for draw in view["draws"]}) == 12
    assert all(view["threads"] == 1 and view["batches"] == [[0, 1], [2, 3]] for view in views)
    assert "[muster: " not in job.logs()


@pytest.mark.in_place
def test_a_job_that_recovers_in_place_gets_a_warm_replacement(pool):
    agent = pool.agent("a", slots=2)
    training = Training(pool, "--min 1 --max 2", start="")
    status = training.steady(2)
    await_successors(agent, training.job)
    successors = early_interpreters(agent)
    survivor, victim = pids_of(status)
    os.kill(victim, signal.SIGKILL)
    until(lambda: not is_alive(victim))

    kept, newcomer = pids_of(training.steady(2, after=status["generation"]))
    assert kept == survivor and newcomer in successors
    assert "cold" not in training.job.logs() and "early" not in training.job.logs()
