import pytest
from etcd_support import Etcd


@pytest.fixture
def etcd(pool):
    with Etcd(pool.dir) as etcd:
        yield etcd
        # A leader that is stopped after etcd would wait for it.
        for process in reversed(pool.processes):
            process.stop()
