"""Keeps tests/gpu in working order between its outings. Nothing here runs on a GPU."""

import subprocess
import sys

import pytest
from pool import PATIENCE, ROOT, clean_environment
from puppets import BUILD

STANDINS = BUILD / "tests/standins"


def python(*words, **variables):
    env = {**clean_environment(), **{name: str(value) for name, value in variables.items()}}
    argv = [sys.executable, *words]
    return subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("libraries", ["", STANDINS / "nccl"], ids=["no driver", "stand-in"])
def test_without_a_gpu_it_reports_a_skip(libraries):
    result = python(ROOT / "tests/gpu/run", "--build", BUILD, LD_LIBRARY_PATH=libraries)
    assert (result.returncode, result.stdout.split(":")[0]) == (77, "SKIP")


@pytest.mark.slow
@pytest.mark.skipif(not (STANDINS / "nccl").exists(), reason="built without -Dnccl")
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
