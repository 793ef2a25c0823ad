import os
import shutil
import subprocess
from pathlib import Path

import pool as harness
import pytest
from machine import Machine
from pool import ROOT


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture
def installed_pool(machine, monkeypatch):
    """Makes a pool of a program that is installed on the machine."""
    pools = []

    def make(program):
        monkeypatch.setattr(harness, "MUSTER", machine.user_command(program))
        pool = harness.Pool(machine.home)
        pool.env = {**machine.env, "CUDA_VISIBLE_DEVICES": ""}
        pools.append(pool)
        return pool

    yield make
    for pool in pools:
        pool.close()


@pytest.fixture
def packages():
    return Path(os.environ["MUSTER_TEST_PACKAGES"])


@pytest.fixture
def repository(machine):
    """Of the working tree as it is, committed or not."""
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", "-co", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            copy = machine.home / "source" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    machine.root("chown", "-R", "--reference", machine.home, machine.home / "source")
    commit = "git -c user.name=test -c user.email=test@localhost commit -qm source"
    machine.user("sh", "-c", f"cd source && git init -q && git add . && {commit}")
    return machine.home / "source"
