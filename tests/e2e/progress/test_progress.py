"""Steps, goodput and the use of resources, as ranks without PyTorch show them."""

import os
import re
import signal
import subprocess
import sys

import pytest
from gpu_support import gpu_agent
from http_support import Site
from python_support import COLD, FORGIVING

# Generation 1 goes on from step 10. Each step waits for its file.
BEATS = """
import muster, os, pathlib, time
step = 10 * int(os.environ["MUSTER_GENERATION"])
while True:
    if pathlib.Path(f"until-{step + 1}").exists():
        muster.heartbeat(step := step + 1)
    time.sleep(0.02)
"""


def allow_steps(pool, last):
    for step in range(1, last + 1):
        (pool.dir / f"until-{step}").touch()


def test_heartbeats_give_steps_losses_and_one_duration_of_a_reset(pool):
    site = Site(pool)
    pool.add("a")
    job = pool.submit(f"{FORGIVING} {COLD} --min 1", [sys.executable, "-c", BEATS])
    status = job.until(lambda status: status["ranks"] and status["ranks"][0]["memory_bytes"])
    assert [status[key] for key in ("step", "goodput", "lost_seconds")] == [None] * 3
    assert "muster_job_goodput_ratio{" not in site.get("/metrics").text

    allow_steps(pool, 18)
    status = job.until(lambda status: status["step"] == status["ranks"][0]["step"] == 18)
    os.kill(status["ranks"][0]["pid"], signal.SIGKILL)
    took = job.says(r"^muster: reset 1 took (\S+), up to the next step$")[1]
    job.until(lambda status: status["step"] == 18)
    job.says(r"^muster: reset 1: .*; 1 -> 1 rank, on a$")
    pool.do("cancel", job.id)
    job.wait()

    status, shown = job.status(), pool.do("status", job.id)
    assert 0 < status["goodput"] < 1 and not status["goodput_is_upper_bound"]
    assert status["lost_seconds"]["repeated"] > 0
    assert status["last_reset_seconds"] == status["generations"][1]["reset_seconds"] > 0
    assert re.search(rf"^Last reset:? +{took}$", shown, re.MULTILINE)
    assert re.search(r"^Lost:? .*repeated \d", shown, re.MULTILINE)
    metrics = site.get("/metrics").text
    assert f'muster_job_step{{job_id="{job.id}"}} 18\n' in metrics
    assert f'muster_job_lost_seconds{{job_id="{job.id}",cause="repeated"}}' in metrics
    history = site.api(f"jobs/{job.id}/steps")
    assert history["steps"][-1] == 18 and history["rows"][0]["step_seconds"][-1] > 0

    pool.coordinator.stop()
    pool.start(listen=pool.address)
    for key in "step", "last_reset_seconds", "goodput":
        assert job.status()[key] == pytest.approx(status[key], rel=0.01)


def test_each_rank_shows_what_it_uses(pool):
    gpu_agent(pool, "a", "GPU-a")
    job = pool.submit("--min 1", "while :; do :; done")
    status = job.until(lambda status: status["ranks"] and status["ranks"][0]["cpu_percent"])
    assert status["ranks"][0]["memory_bytes"] > 100_000
    job.until(lambda status: status["ranks"][0]["gpu_percent"] == 87)


@pytest.mark.parametrize("flags", [COLD, f"{COLD} --python-hooks off"])
def test_a_script_and_its_own_sitecustomize_see_nothing_of_the_hooks(pool, flags):
    (pool.dir / "own").mkdir()
    (pool.dir / "own/sitecustomize.py").write_text("print('customized')")
    show = "import os, sys; print(sys.path, sorted(sys.modules), os.environ['PYTHONPATH'])"
    command = [sys.executable, "-c", show]
    plain = subprocess.check_output(
        command, env={**pool.env, "PYTHONPATH": "own"}, cwd=pool.dir, text=True
    )
    ran = pool.do("run", "--slots", 1, *flags.split(), "--env", "PYTHONPATH=own", "--", *command)
    assert "customized" in ran and plain.splitlines()[1] in ran


def test_hooks_that_cannot_work_say_so_in_one_line(pool):
    optim = pool.dir / "torch/optim"
    optim.mkdir(parents=True)
    (optim / "optimizer.py").touch()
    (pool.dir / "torch/__init__.py").write_text("import torch.optim.optimizer")
    for words, cause in ([], "torch differs from what muster expects"), (["-E"], "Python has -E"):
        program = sys.executable, *words, "-c", "import torch; print('went on')"
        result = pool.muster("run", "--slots", 1, *COLD.split(), "--", *program)
        said = re.findall("steps are not counted.*", result.stdout + result.stderr)
        assert len(said) == 1 and cause in said[0] and "went on" in result.stdout

    (pool.dir / "torch/__init__.py").write_text(
        "import torch.optim.optimizer; __version__ = '2.0.1'"
    )
    old = "run", "--slots", 1, *COLD.split(), "--", "env"
    program = sys.executable, "-c", "import torch"
    assert "needs PyTorch 2.6 or later, and this is 2.0.1" in pool.muster(*old, *program).stderr
    under_horovod = pool.muster(*old, "HOROVOD_RANK=0", *program)
    assert under_horovod.returncode == 0 and "not counted" not in under_horovod.stderr

    refused = pool.muster("run", "--python-hooks", "no", "--", "true")
    assert refused.returncode == 2 and "'no' is not on or off" in refused.stderr
