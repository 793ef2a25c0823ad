"""Sends the same random operations through PyTorch's client to our store and to PyTorch's own.

Usage: store_differential.py SEED STEPS. Prints, as JSON, how often each operation ended each way.
"""

import json
import random
import sys
from collections import Counter
from datetime import timedelta

import torch.distributed as dist
from store_support import PATIENCE, Store

CLIENTS = 4
LONG, SHORT = timedelta(seconds=PATIENCE), timedelta(milliseconds=1)
KEYS = ["a", "b", "c", "d", "e", "", "/", "a/", "init/", "ключ", "nul\0byte", "k" * 8191]
VALUES = [
    *(b"", b"0", b"1", b"7", b"-3", b"+4", b" 12ab", b"\n5", b"007", b"0x10", b"1\x002", b"-"),
    *(b"text", b"\0\xff", b"%d" % (2**63 - 1), b"%d" % -(2**63), b"%d" % 2**63),
]
DELTAS = [0, 1, 1, -1, 1000, 2**63 - 1, -(2**63)]


def connect(port):
    return dist.TCPStore("127.0.0.1", port, world_size=CLIENTS, timeout=LONG)


def draw_value(generator):
    if generator.random() < 0.1:
        return generator.randbytes(generator.choice([100, 2047, 2048, 70_000, 300_000]))
    return generator.choice(VALUES)


def draw_operation(generator):
    """Returns a name, and a function of a client.

    Only a call that cannot succeed gets a short time-out, so no answer depends on speed.
    """
    key, value, other = generator.choice(KEYS), draw_value(generator), draw_value(generator)
    keys = generator.choices(KEYS, k=generator.randrange(4))
    values = [draw_value(generator) for _ in keys]
    delta, to_come = generator.choice(DELTAS), generator.randrange(-1, 3)

    def wait(client, names):
        client.wait(names, LONG if client.check(names) else SHORT)

    def barrier(client):
        size = client.add(key, 0) % 2**32 + to_come
        client.set(key, str(size - to_come))
        client.barrier(key, size, LONG if to_come <= 1 else SHORT)

    operations = {
        "set": lambda c: c.set(key, value),
        "get": lambda c: wait(c, [key]) or c.get(key),
        "add": lambda c: c.add(key, delta),
        "append": lambda c: c.append(key, value),
        "compare_set": lambda c: c.compare_set(key, other, value),
        "swap": lambda c: c.compare_set(key, c.compare_set(key, "?", "?"), value),
        "delete_key": lambda c: [c.delete_key(name) for name in keys],
        "check": lambda c: c.check(keys),
        "wait": lambda c: wait(c, keys),
        "multi_set": lambda c: c.multi_set(keys, values),
        "multi_get": lambda c: wait(c, keys) or c.multi_get(keys),
        "num_keys": lambda c: c.num_keys(),
        "list_keys": lambda c: sorted(c.list_keys()),
        "queue_push": lambda c: c.queue_push(key, value),
        "queue_pop": lambda c: c.queue_pop(key, block=False),
        "queue_pop_blocking": lambda c: wait(c, [key]) or c.queue_pop(key),
        "queue_len": lambda c: c.queue_len(key),
        "barrier": barrier,
        "clone": lambda c: c.clone().add("clones", 1),
        "prefix": lambda c: dist.PrefixStore("a", c).add("", delta),
        "long_key": lambda c: c.add("k" * 8192, 1),
    }
    return generator.choice(list(operations.items()))


def perform(operation, clients, index):
    client = clients[index]
    try:
        outcome = "ok", operation(client)
    except dist.DistNetworkError:
        clients[index] = connect(client.port)
        return "dropped", None
    except dist.DistError as error:
        outcome = type(error).__name__, None
    # Writes get no reply. This one makes sure that they are done before another client's turn.
    return *outcome, client.num_keys()


def main(seed, steps):
    generator, outcomes = random.Random(seed), Counter()
    reference = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    with Store() as store:
        ours = [connect(store.port) for _ in range(CLIENTS)]
        theirs = [connect(reference.port) for _ in range(CLIENTS)]
        for step in range(steps):
            (name, operation), index = draw_operation(generator), generator.randrange(CLIENTS)
            got, want = perform(operation, ours, index), perform(operation, theirs, index)
            assert got == want, f"step {step}, {name}: {got!r:.300}, but PyTorch has {want!r:.300}"
            outcomes[f"{name} {got[0]}"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
