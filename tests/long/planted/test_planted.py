"""The seeds that CI runs find each bug that is planted, alone, in a copy of the source."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from planted_bugs import BUGS

ROOT = Path(__file__).parents[3]
# The first test builds the daemons, and any may run all the seeds.
pytestmark = pytest.mark.timeout(1800)


def run(*argv, cwd):
    return subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=900)


def build(*argv, cwd):
    result = run(*argv, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("planted") / "muster"
    products = [path.parent.name for path in ROOT.glob("*/build.ninja")]
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", *products))
    build("meson", "setup", "build", "-Doptimization=1", "-Ddebug=false", cwd=copy)
    return copy


def simulate(source):
    build("ninja", "-C", "build", "tests/sim/simulator", cwd=source)
    tests = json.loads((source / "build/meson-info/intro-tests.json").read_text())
    (command,) = (test["cmd"] for test in tests if test["name"] == "simulator")
    return run(*command, "--fail-fast", cwd=source)


def test_the_copy_is_clean_without_them(source):
    result = simulate(source)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_finds_that(source, bug):
    path = source / bug.file
    text = path.read_text()
    assert text.count(bug.right) == 1, f"{bug.file} has changed; plant the bug anew"
    path.write_text(text.replace(bug.right, bug.wrong))
    try:
        result = simulate(source)
    finally:
        path.write_text(text)

    found = re.search(rf"^seed \d+: .*({bug.violation}).*", result.stdout, re.MULTILINE)
    assert found and result.returncode == 1, result.stdout
    print(found[0])
