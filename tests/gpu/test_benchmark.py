"""bench/recovery on NCCL. Its table is printed with the result, and has one sample in each row."""

import os
import subprocess
import sys

import pytest
from gpu_pool import GPUS
from pool import ROOT


@pytest.mark.parametrize("case", ["step", "join"])
def test_recovery(case, record_property):
    flags = [f"--only={case}", "--repeats=1", *(f"--gpu={gpu}" for gpu in GPUS)]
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
    assert all(f"{case:12}{row}" in table for row in ("torchrun", "muster", "preload", "in place"))
