"""A forked rank cannot tell itself from a cold one. WARM_PYTHON names another interpreter."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PYTHON = os.environ.get("WARM_PYTHON", sys.executable)
HEAVY = """
import atexit, os, signal, sys
print("a banner")
print("a warning", file=sys.stderr)
THREADS = os.environ.get("OMP_NUM_THREADS")
DATA = open(__file__)
STDERR = open(os.dup(2), "w", buffering=1)
signal.signal(signal.SIGUSR2, print)
atexit.register(DATA.close)
atexit.register(STDERR.close)
atexit.register(print, "the module's atexit")
"""


def views(pool, ranks):
    return [json.loads((pool.dir / f"view.{rank}").read_text()) for rank in range(ranks)]


def ranks_lines(text):
    """By rank, and in each rank's own order."""
    lines = [line for line in text.splitlines() if line.startswith("[")]
    return sorted(lines, key=lambda line: line.partition("]")[0])


@pytest.mark.parametrize(
    ("ranks", "flags", "command", "code"),
    [
        (2, "", "app/probe.py return -x é", 0),
        (1, "--env PYTHONPATH=lib", "-OB -W error -X faulthandler app/probe.py raise", 1),
        (1, "--env PYTHONPATH= --env PYTHONUNBUFFERED=", "-m app.probe exit", 7),
        (1, "--env LC_ALL= --env LANG=C --chdir app", "-um probe raise", 1),
        (1, "--cpus-per-rank 2", "app interrupt", 130),
    ],
)
def test_all_that_a_rank_can_see(pool, ranks, flags, command, code):
    for folder in "app", "lib":
        (pool.dir / folder).mkdir()
    for name in "probe.py", "__main__.py":
        shutil.copy(HERE / "warm_probe.py", pool.dir / "app" / name)
    for folder in ".", "app":
        (pool.dir / folder / "heavy.py").write_text(HEAVY)
    (pool.dir / "lib/sitecustomize.py").write_text("print('the site has its own')")
    pool.env.pop("OMP_NUM_THREADS", None)
    if "--chdir" in flags:
        (pool.dir / "view.0").symlink_to("app/view.0")

    def run(*preload):
        size = f"--slots 2 --min {ranks} --max-failures 0 {flags}".split()
        result = pool.muster("run", *size, *preload, "--", PYTHON, *command.split())
        assert result.returncode == code, result.stderr
        were_preloaded, seen = zip(*views(pool, ranks), strict=True)
        assert set(were_preloaded) == {bool(preload)}, result.stderr
        by_topic = {topic: [view[topic] for view in seen] for topic in seen[0]}
        return by_topic | {"out": ranks_lines(result.stdout), "err": ranks_lines(result.stderr)}

    cold, forked = run(), run("--preload", "heavy")
    assert cold["out"] and cold["err"]
    for topic in cold:
        assert forked[topic] == cold[topic], topic


@pytest.mark.parametrize("seeding", ["", "random.seed(1); numpy.random.seed(1)"])
def test_random_streams_differ_unless_an_import_chose_their_seed(pool, seeding):
    (pool.dir / "heavy.py").write_text(f"import random, numpy.random\n{seeding}")
    draw = "import heavy; print(heavy.random.random(), heavy.numpy.random.rand())"
    result = pool.muster(
        "run",
        "--slots",
        2,
        "--preload",
        "heavy",
        "--",
        sys.executable,
        "-c",
        draw,
        env={"OMP_NUM_THREADS": "2"},  # So that NumPy's BLAS starts threads as it loads.
    )

    assert "cold" not in result.stderr
    first, second = (line.split()[-2:] for line in result.stdout.splitlines())
    assert [a == b for a, b in zip(first, second, strict=True)] == [bool(seeding)] * 2


@pytest.mark.torch
def test_pytorch(pool):
    pool.env.pop("OMP_NUM_THREADS", None)
    flags = "--slots", 2, "--max-failures", 0, "--preload", "torch"
    result = pool.muster("run", *flags, "--", sys.executable, HERE / "warm_torch_rank.py")

    assert result.returncode == 1 and "ValueError: recorded" in result.stderr, result.stderr
    first, second = views(pool, 2)
    assert not set(first.pop("draws")) & set(second.pop("draws"))
    assert first == second == {"was_preloaded": True, "threads": 1, "batches": [[0, 1], [2, 3]]}
