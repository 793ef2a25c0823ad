"""The benchmark's load client, which checks each answer, plays every pattern to its end."""

import json
import subprocess
from pathlib import Path

import pytest
from store_support import MUSTER, PATIENCE, Store

LOAD_CLIENT = Path(MUSTER).parents[1] / "bench/store_load"
CLIENTS = 130  # More than one of Gloo's batches.


@pytest.mark.parametrize(
    ("pattern", "count", "requests"),
    [
        ("get", 3, CLIENTS * (1 + 3)),
        ("pipelined-get", 3, CLIENTS * (1 + 3 * 64)),
        ("pipelined-add", 3, CLIENTS * 3 * 64),
        ("large-value", 1, CLIENTS * 2),
        ("barrier", 3, CLIENTS * 3),
        ("add-and-wait", 3, (CLIENTS * 2 + 1) * 3),
        ("gloo", CLIENTS, CLIENTS * (1 + 3 * CLIENTS)),
        ("gloo-batched", CLIENTS, CLIENTS * (1 + 2 * 2)),
    ],
)
def test_pattern(pattern, count, requests):
    with Store() as store:
        arguments = [store.port, store.process.pid, pattern, CLIENTS, count]
        output = subprocess.check_output([LOAD_CLIENT, *map(str, arguments)], timeout=PATIENCE)
        assert json.loads(output)["requests"] == requests
        assert store.stop() == []
