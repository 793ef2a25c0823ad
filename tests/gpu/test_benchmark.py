"""bench/recovery on NCCL. Its table is printed with the result, and has one sample of each time."""

import os
import re
import subprocess
import sys

import pytest
from gpu_pool import GPUS
from pool import ROOT


@pytest.mark.parametrize(
    ("rows", "contenders"),
    [
        pytest.param(["ddp", "in-place"], ["muster", "torchrun"], id="step"),
        pytest.param(["join"], ["muster", "preload-none", "torchrun", "in-place"], id="join"),
    ],
)
def test_recovery(rows, contenders, record_property):
    flags = ["--repeats=1", "--gap=10", *(f"--gpu={gpu}" for gpu in GPUS)]
    flags += [f"--only={row}" for row in rows] + [f"--contender={name}" for name in contenders]
    argv = [sys.executable, ROOT / "bench/recovery", *flags]
    env = {**os.environ, "BENCH_WITHOUT_NAMESPACE": "1", "NCCL_DEBUG": "WARN"}
    bench = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True)
    try:
        table = bench.communicate()[0]
    finally:
        # If it is still running, this makes it say what it was waiting for.
        bench.terminate()
        bench.wait()
    record_property("figures", table)
    assert bench.returncode == 0
    assert re.findall(r"^(\S+): ", table, re.MULTILINE) == rows
    assert set(re.findall(r"^  (\S+) +[\d. ]+ ms", table, re.MULTILINE)) == set(contenders)
