"""PyTorch's own client, and Gloo, against our store."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from store_support import PATIENCE, Op, Store, request

pytestmark = pytest.mark.torch

HERE = Path(__file__).parent
ISOLATED = HERE.parents[2] / "scripts/isolated"


@pytest.fixture
def store():
    with Store() as running:
        yield running


@pytest.fixture
def dist():
    return pytest.importorskip("torch.distributed")


@pytest.fixture
def connect(store, dist):
    return lambda: dist.TCPStore(store.host, store.port, timeout=timedelta(seconds=PATIENCE))


def test_random_operations_get_the_answers_of_pytorchs_server():
    # PyTorch's server looks up the name of each peer, which only loopback makes quick.
    command = [ISOLATED, sys.executable, HERE / "store_differential.py", "1", "6000"]
    env = {**os.environ, "PYTHONPATH": str(HERE.parent / "support")}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert set(json.loads(result.stdout)) >= {
        *("add ok", "add dropped", "long_key dropped", "get ok", "get DistStoreError"),
        *("barrier ok", "barrier DistStoreError", "queue_pop ok", "queue_pop QueueEmptyError"),
    }


def test_blocked_calls_are_released_by_another_client(store, connect):
    def meet_then_consume(client):
        client.barrier("start", 4)
        return client.get("config"), client.queue_pop("work")

    with ThreadPoolExecutor() as pool:
        consumers = [pool.submit(meet_then_consume, connect()) for _ in range(3)]
        producer = connect()
        producer.barrier("start", 4)
        producer.set("config", "c")
        # A blocking pop is a WAIT and then a POP, so consumers could race for a lone item.
        pushes = [request(Op.QUEUE_PUSH, b"/work", item) for item in (b"x", b"y", b"z")]
        store.connect().socket.sendall(b"".join(pushes))
        results = sorted(consumer.result() for consumer in consumers)
    assert results == [(b"c", b"x"), (b"c", b"y"), (b"c", b"z")]


def test_a_client_is_usable_after_its_time_outs(dist, connect):
    client = connect()
    client.set_timeout(timedelta(milliseconds=20))
    for call in (client.get, client.queue_pop, lambda key: client.barrier(key, 2)):
        with pytest.raises(dist.DistStoreError, match="timeout"):
            call("key")
    client.set_timeout(timedelta(seconds=PATIENCE))
    assert client.get("key") == b"1"


def test_stopping_the_store_releases_a_blocked_client(store, dist, connect):
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(connect().barrier, "never", 2)
        observer = store.connect()
        while not blocked.done() and observer.get(b"/never") != b"1":
            pass
        store.stop()
        assert isinstance(blocked.exception(), dist.DistNetworkError)


@pytest.mark.parametrize(
    "options",
    [{}, {"GLOO_ENABLE_STORE_V2_API": "1", "TORCH_DIST_INIT_BARRIER": "1"}],
    ids=["default", "multi_get_and_barrier"],
)
def test_gloo_forms_groups_through_it(store, options):
    environment = os.environ | options
    environment.update(
        TORCHELASTIC_USE_AGENT_STORE="True",
        MASTER_ADDR=store.host,
        MASTER_PORT=str(store.port),
        WORLD_SIZE="3",
        GLOO_SOCKET_IFNAME="lo",
    )

    def run_rank(rank):
        return subprocess.check_output(
            [sys.executable, HERE / "store_gloo_rank.py"],
            env=environment | {"RANK": str(rank)},
            text=True,
            timeout=2 * PATIENCE,
        )

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_rank, range(3))) == ["6 4\n", "6 2\n", "6 4\n"]
    observer = store.connect()
    observer.send(Op.COUNT_KEYS)
    assert observer.number() > 3
    assert store.stop() == []
