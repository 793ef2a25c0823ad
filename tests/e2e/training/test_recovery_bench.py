import json
import os
import subprocess
import sys

import pytest
from pool import ROOT


@pytest.mark.torch
def test_both_launchers_are_measured_and_nothing_is_left(tmp_path):
    flags = "--only", "restart", "--repeats", "1", "--json"
    result = subprocess.run(
        [sys.executable, ROOT / "bench/recovery", *flags],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if "needs a network namespace" in result.stderr:
        pytest.skip("no network namespace is to be had")
    assert result.returncode == 0, result.stderr
    torchrun, muster = json.loads(result.stdout)["rows"]
    assert (torchrun["launcher"], muster["launcher"]) == ("torchrun", "muster")
    assert muster["ratio"] == torchrun["median"] / muster["median"]
    assert muster["target_met"] == (muster["ratio"] >= 100)
    assert list(tmp_path.iterdir()) == []
