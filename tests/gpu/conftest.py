import pytest
from gpu_pool import GPUS, GpuPool


@pytest.fixture
def pool(tmp_path):
    assert GPUS, "start these tests with tests/gpu/run"
    pool = GpuPool(tmp_path)
    yield pool
    pool.close()
