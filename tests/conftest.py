import pytest
from pool import Pool
from puppets import Theatre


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
