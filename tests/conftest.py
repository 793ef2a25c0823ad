import shlex
import sys

import pytest
from pool import ROOT, Pool
from puppets import Theatre
from ssh_support import own_sshd


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Each worker has its own loopback, so none takes a port that another is about to use."""
    for spec in specs:
        spec.python = shlex.join([str(ROOT / "scripts/isolated"), sys.executable])


@pytest.fixture
def pool(tmp_path):
    pool = Pool(tmp_path)
    yield pool
    pool.close()


@pytest.fixture
def theatre(pool):
    theatre = Theatre(pool)
    yield theatre
    theatre.close()


@pytest.fixture
def ssh(pool):
    with own_sshd(pool) as command:
        yield command
