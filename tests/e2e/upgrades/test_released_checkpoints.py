"""A job goes on from a release's checkpoint as if it had never stopped."""

import importlib.metadata
import json
import shutil
import sys

import pytest
from pool import ROOT
from python_support import COLD

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

FIXTURES = sorted((ROOT / "tests/fixtures").glob("checkpoints-*"))
RANK = ROOT / "tests/e2e/support/released_checkpoint_rank.py"
SAVED_AT, STEPS = 8, 11
TORCH = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))


def run(pool, size, *arguments):
    flags = f"{COLD} --min {size} --max-failures 0"
    job = pool.submit(flags, [sys.executable, RANK, *arguments])
    waited = pool.muster("wait", job.id, "--json")
    assert waited.returncode == 0, job.logs()
    return json.loads(waited.stdout)["results"]


def test_there_is_a_fixture():
    assert FIXTURES


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_job_goes_on_from_each_kind(pool, fixture):
    shutil.copytree(fixture, pool.dir, dirs_exist_ok=True)
    pool.agent("a", slots=2)
    (steady,) = run(pool, 1, "whole", "new.pt", STEPS)

    for size, kind, *trust in (2, "whole"), (1, "pickled", "trust"), (1, "sharded"):
        if kind == "sharded" and TORCH < (2, 16):
            pytest.skip("the other kinds load, but this PyTorch cannot read shards that 2.16 wrote")
        for result in run(pool, size, kind, f"{kind}.pt", STEPS, *trust):
            assert result["began_at"] == SAVED_AT
            assert result["values"] == steady["values"]
            assert result["weights"] == pytest.approx(steady["weights"], abs=1e-12)
