"""Keeps tests/gpu in working order between its outings. Nothing here runs on a GPU."""

import ast
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from pool import PATIENCE, ROOT, clean_environment, is_alive, until
from puppets import BUILD

STANDINS = BUILD / "tests/standins"
needs_nccl = pytest.mark.skipif(not (STANDINS / "nccl").exists(), reason="built without -Dnccl")


def python(*words, **variables):
    env = {**clean_environment(), **{name: str(value) for name, value in variables.items()}}
    argv = [sys.executable, *words]
    return subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("libraries", ["", STANDINS / "nccl"], ids=["no driver", "stand-in"])
def test_without_a_gpu_it_reports_a_skip(libraries):
    result = python(ROOT / "tests/gpu/run", "--build", BUILD, LD_LIBRARY_PATH=libraries)
    assert (result.returncode, result.stdout.split(":")[0]) == (77, "SKIP")


@pytest.mark.slow
@needs_nccl
@pytest.mark.parametrize(
    ("tests", "gpus", "status"),
    [("test_the_probe", "GPU-x", 0), ("test_the_probe", "GPU-y", 1), ("test_growth", "GPU-x", 0)],
)
def test_the_checks_work_on_stand_ins(tests, gpus, status):
    result = python(
        *("-m", "pytest", ROOT / "tests/gpu", "-k", tests, "-p", "no:cacheprovider"),
        MUSTER_BIN=BUILD / "cli/muster",
        MUSTER_TEST_GPUS=gpus,
        LD_LIBRARY_PATH=f"{STANDINS}:{STANDINS}/nccl",
        NVML_STANDIN_GPUS="GPU-x",
        CUDA_VISIBLE_DEVICES="0",
    )
    assert result.returncode == status, result.stdout


@pytest.mark.slow
def test_the_default_checks_exist_and_the_first_five_fit_in_eight_minutes():
    listing = python("-m", "pytest", ROOT / "tests/gpu", "--collect-only", "-q").stdout
    script = "import runpy; r = runpy.run_path('%s'); print(repr((r['DEFAULT'], r['DEADLINE'])))"
    printed = python("-c", script % (ROOT / "tests/gpu/run"), PYTHONPATH=ROOT / "tests/gpu").stdout
    limits, deadline = ast.literal_eval(printed)

    assert {f"tests/gpu/{name}" for name in limits} <= set(listing.splitlines())
    assert sum(list(limits.values())[:5]) < deadline < 475


CHECKS = """
import os, pathlib, signal, subprocess, time
import pytest

def hang_beyond_help(log_folder):
    (log_folder / "0-agent.log").write_text("the agent's last line")
    script = "trap '' TERM; setsid sleep 600 & echo $! $PPID >> {pids}"
    subprocess.run(["sh", "-c", script])
    os.kill(os.getpid(), signal.SIGSTOP)

def test_a_fails():
    print("what the rank said")
    assert 1 + 1 == 3

def test_b_sleeps():
    time.sleep(600)

def test_c_hangs(tmp_path):
    hang_beyond_help(tmp_path)

def test_d_passes(record_property):
    record_property("figures", "12 ms")

def test_e_skips():
    pytest.skip("not here")

def test_f_hangs_too(tmp_path):
    hang_beyond_help(tmp_path)

def test_g_comes_last():
    pass
"""


class Runner:
    """A copy of tests/gpu/run, with CHECKS for its checks."""

    def __init__(self, folder):
        self.here, self.pids, self.log = folder / "tests/gpu", folder / "pids", folder / "output"
        self.here.mkdir(parents=True)
        for name in "run", "bounded.py", "gpu_machine.py":
            shutil.copy(ROOT / "tests/gpu" / name, self.here)
        (folder / "pytest.ini").write_text("[pytest]\n")
        (self.here / "test_x.py").write_text(CHECKS.format(pids=self.pids))
        (folder / "torch.py").write_text("raise SystemExit('no PyTorch, which is slow to load')")
        self.process = None

    def start(self, *flags):
        argv = [sys.executable, self.here / "run", "--rehearse", "--build", BUILD, *map(str, flags)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(argv, stdout=log, env=clean_environment())

    def finish(self):
        """Returns its exit status, and each check's letter and verdict."""
        status = self.process.wait(PATIENCE)
        if self.pids.exists():
            assert not any(map(is_alive, map(int, self.pids.read_text().split())))
        summary = self.log.read_text().partition("nothing ran on a GPU")[2]
        verdicts = re.findall(r"^([A-Z ]+?) +\d+s test_x.py::test_(.)", summary, re.MULTILINE)
        return status, {letter: verdict for verdict, letter in verdicts}


@pytest.fixture
def runner(tmp_path):
    runner = Runner(tmp_path)
    yield runner
    runner.process.terminate()
    runner.process.wait(PATIENCE)
    print(runner.log.read_text())


@pytest.mark.slow
@pytest.mark.long
@needs_nccl
def test_a_check_that_hangs_takes_only_its_own_time(runner, tmp_path):
    runner.start("-k", "not hangs_too", "--limit", 20, "--logs", tmp_path / "logs")
    until(lambda: "what the rank said" in runner.log.read_text())
    assert "test_c_hangs" not in runner.log.read_text()

    verdicts = dict.fromkeys("abc", "FAILED") | {"d": "PASSED", "e": "SKIPPED", "g": "PASSED"}
    assert runner.finish() == (1, verdicts)
    assert runner.pids.exists()
    for words in "time.sleep(600)", "the agent's last line", "12 ms", "not here":
        assert words in runner.log.read_text()
    assert "what the rank said" in (tmp_path / "logs/test_x-py-test_a_fails.log").read_text()


@pytest.mark.slow
@pytest.mark.long
@needs_nccl
def test_the_deadline_ends_a_run_and_what_is_left_is_no_pass(runner):
    began = time.monotonic()
    runner.start("-k", "hangs_too or comes_last", "--deadline", 45)

    assert runner.finish() == (3, {"f": "CUT OFF", "g": "NOT REACHED"})
    assert time.monotonic() - began < 50
    assert runner.pids.exists()


@needs_nccl
def test_an_interrupted_run_reports_and_leaves_nothing(runner):
    runner.start("-k", "hangs_too or comes_last")
    until(lambda: runner.pids.exists() and runner.pids.read_text())
    runner.process.send_signal(signal.SIGTERM)

    assert runner.finish() == (3, {"f": "CUT OFF", "g": "NOT REACHED"})


@needs_nccl
def test_a_run_in_which_all_is_skipped_is_no_pass(runner):
    runner.start("-k", "skips")

    assert runner.finish() == (77, {"e": "SKIPPED"})
