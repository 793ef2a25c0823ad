import pytest
from gpu_pool import GPUS, IS_REHEARSAL, GpuPool


@pytest.fixture
def pool(tmp_path):
    assert GPUS or IS_REHEARSAL, "start these tests with tests/gpu/run"
    pool = GpuPool(tmp_path)
    yield pool
    pool.close()
