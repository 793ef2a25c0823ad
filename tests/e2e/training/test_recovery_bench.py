import json
import os
import subprocess
import sys

import pytest
from pool import ROOT


def measure(*flags, **variables):
    result = subprocess.run(
        [sys.executable, ROOT / "bench/recovery", "--repeats=1", "--json", *flags],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if "needs a network namespace" in result.stderr:
        pytest.skip("no network namespace is to be had")
    assert result.stdout, result.stderr
    (row,) = json.loads(result.stdout)["rows"]
    assert not any(each["failed"] for each in row["contenders"]), result.stderr
    has_missed = any(target["met"] is False for target in row["targets"])
    assert result.returncode == int(has_missed), result.stderr
    return row


@pytest.mark.torch
def test_both_launchers_are_measured_and_nothing_is_left(tmp_path):
    row = measure("--only=restart", TMPDIR=str(tmp_path))
    muster, torchrun = row["contenders"]
    assert (muster["name"], torchrun["name"]) == ("muster", "torchrun")
    assert torchrun["ratio"] == torchrun["median"] / muster["median"]
    (target,) = row["targets"]
    assert (target["figure"], target["met"]) == (torchrun["ratio"], torchrun["ratio"] >= 100)
    assert list(tmp_path.iterdir()) == []


def test_a_contender_that_cannot_run_is_named_and_no_target_is_judged(tmp_path):
    row = measure("--only=finetune", XDG_CACHE_HOME=str(tmp_path))
    assert all("run bench/peers/setup" in each["problem"] for each in row["contenders"])
    assert [target["met"] for target in row["targets"]] == [None, None]
