"""A trainer's failure is the rank's, also where a shell drops it at a pipe."""

import signal
import sys
from pathlib import Path

import psutil
import pytest
from pool import until

# It ends once its shell is traced, and leaves a loader that holds the pipe open.
TRAINER = """
import os, sys, time
shell = f"/proc/{os.getppid()}/status"
while "TracerPid:\\t0" in (status := open(shell).read()) or "(sleeping)" not in status:
    time.sleep(0.01)
if sys.argv[1] == "finish":
    sys.exit()
if not os.fork():
    time.sleep(600)
if sys.argv[1] == "kill":
    os.kill(os.getpid(), 9)
raise ValueError("the loss is not finite")
"""


def submit(pool, shell, script):
    (pool.dir / "train.py").write_text(TRAINER)
    pool.agent("a")
    script = script.replace("TRAIN", f"{sys.executable} train.py")
    return pool.submit("--min 1 --max-failures 0", [shell, "-c", script])


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("bash", "TRAIN raise 2>&1 | tee log"),
        ("sh", "echo | TRAIN raise 2>&1 | cat >log; echo done"),
        ("sh", "bash -c 'TRAIN raise 2>&1 | tee log' | tee outer"),
    ],
    ids=["tee", "middle", "nested"],
)
def test_an_error_behind_a_pipe_fails_the_job(pool, shell, script):
    job = submit(pool, shell, script)

    assert job.wait() == 1
    assert job.status()["last_failure"]["summary"].startswith("rank 0 on a exited with code 1")
    assert (pool.dir / "log").read_text().endswith("ValueError: the loss is not finite\n")


@pytest.mark.long
@pytest.mark.parametrize("seconds", [5, 5.3, 5.6])
def test_so_does_a_short_pipeline_after_a_long_command(pool, seconds):
    script = f"sleep {seconds}; sh -c 'sleep 0.2; exit 3' | tee log"
    assert submit(pool, "bash", script).wait() == 3


@pytest.mark.parametrize(("shell", "python"), [("bash", "python0.1"), ("sh", "venv/bin/python")])
def test_so_does_a_missing_python(pool, shell, python):
    assert submit(pool, shell, f"{python} train.py 2>&1 | tee log").wait() == 127


@pytest.mark.parametrize("option", ["+o", "-o"])
def test_a_kill_behind_a_pipe_is_named(pool, option):
    job = submit(pool, "bash", f"set {option} pipefail; TRAIN kill | tee log")

    assert job.wait() == 128 + signal.SIGKILL
    summary = job.status()["last_failure"]["summary"]
    assert summary == "rank 0 on a was killed by SIGKILL, which muster did not send"


@pytest.mark.parametrize(
    "script",
    [
        "TRAIN raise | tee log; TRAIN finish | tee log",
        "{ sleep 0.3; false; } | tee log & wait",
        "{ sleep 0.3; false; } | wc -l",
        "yes | sleep 0.3 | tee log",
    ],
    ids=["retried", "background", "no-log", "sigpipe"],
)
def test_a_failure_that_the_script_gets_over_is_none(pool, script):
    assert submit(pool, "bash", script).wait() == 0


def test_the_shell_takes_its_signals_and_is_let_go_afterwards(pool):
    script = """trap 'touch trapped' USR1
                until [ -e go ]; do sleep 0.02; done | tee log; exec sleep 600"""
    job = submit(pool, "bash", script)
    shell = psutil.Process(job.running()["ranks"][0]["pid"])

    def is_traced():
        return "TracerPid:\t0" not in Path(f"/proc/{shell.pid}/status").read_text()

    until(is_traced)
    shell.suspend()
    until(lambda: shell.status() == psutil.STATUS_TRACING_STOP)
    shell.resume()
    shell.send_signal(signal.SIGUSR1)
    (pool.dir / "go").touch()

    until(lambda: shell.name() == "sleep")
    assert (pool.dir / "trapped").exists()
    assert not is_traced()
