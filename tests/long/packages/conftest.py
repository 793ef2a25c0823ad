import os
from pathlib import Path

import pool as harness
import pytest
from machine import Machine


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
