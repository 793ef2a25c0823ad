import pytest
from pool import Pool
from puppets import Theatre
from ssh_support import own_sshd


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
