"""A large reply that many ask for is sent from a file in memory, and no client can tell."""

import random
from pathlib import Path

import pytest
from pool import until
from store_support import Op, Store, encode, request

# As in store/bundles.h and store/server.c.
AFTER_REQUESTS, MOST_BUNDLES, MOST_BYTES = 8, 64, 256 << 20


@pytest.fixture
def store():
    with Store() as running:
        yield running


def bundle_sizes(store):
    descriptors = Path(f"/proc/{store.process.pid}/fd").iterdir()
    return [fd.stat().st_size for fd in descriptors if "muster-reply" in str(fd.resolve())]


def make_popular(client, values, keys):
    expected = b"".join(encode(values.get(key, b"")) for key in keys)
    for _ in range(AFTER_REQUESTS + 1):
        client.send(Op.MULTI_GET, keys)
        assert client.read(len(expected)) == expected
    return expected


def test_replies_follow_every_kind_of_write(store):
    client, chance = store.connect(), random.Random(1)
    keys = [b"a", b"b", b"a", b"count"]
    values = {b"a": chance.randbytes(40_000), b"b": b"", b"count": b"1"}
    for key, value in values.items():
        client.send(Op.SET, key, value)
    size = len(make_popular(client, values, keys))
    assert bundle_sizes(store) == [size]

    values[b"a"] = chance.randbytes(40_000)
    client.send(Op.SET, b"a", values[b"a"])
    make_popular(client, values, keys)
    values[b"b"] += b"more"
    client.send(Op.APPEND, b"b", b"more")
    make_popular(client, values, keys)
    values[b"count"] = b"%d" % client.add(b"count", 1)
    make_popular(client, values, keys)
    del values[b"b"]
    client.send(Op.DELETE, b"b")
    assert client.number() == 1
    make_popular(client, values, keys)


def test_pipelined_replies_keep_their_order(store):
    client, values = store.connect(), {b"k": random.Random(2).randbytes(70_000)}
    client.send(Op.SET, b"k", values[b"k"])
    reply = make_popular(client, values, [b"k"])
    many, add = request(Op.MULTI_GET, [b"k"]), request(Op.ADD, b"n", 1)
    client.socket.sendall((many + many + add + request(Op.GET, b"k")) * 50)
    for count in range(1, 51):
        assert client.read(3 * len(reply) + 8) == reply + reply + encode(count) + reply


def test_a_slow_reader_keeps_its_reply_and_one_that_leaves_costs_nothing(store):
    client, slow, leaver = store.connect(), store.connect(), store.connect()
    values = {b"k": random.Random(3).randbytes(100_000)}
    client.send(Op.SET, b"k", values[b"k"])
    keys = [b"k"] * 200
    reply = make_popular(client, values, keys)
    for reader in slow, leaver:
        reader.send(Op.MULTI_GET, keys)
        assert reader.read(8) == reply[:8]

    def push_out():
        for turn in range(MOST_BUNDLES):
            values[b"k"] = bytes([turn]) * 100_000
            client.send(Op.SET, b"k", values[b"k"])
            make_popular(client, values, [b"k"])
        assert len(bundle_sizes(store)) == MOST_BUNDLES
        return len(reply) not in bundle_sizes(store)

    assert not push_out()
    leaver.socket.close()
    assert slow.read(len(reply) - 8) == reply[8:]
    until(push_out)
    assert store.stop() == []


def test_bundles_keep_to_their_memory(store):
    client, size = store.connect(), MOST_BYTES // 512
    client.send(Op.SET, b"k", bytes(size))
    for count in 256, 255, 254:
        for _ in range(AFTER_REQUESTS):
            asker = store.connect()
            client.add(b"n", 1)
            asker.send(Op.MULTI_GET, [b"k"] * count)
            assert asker.number() == size
    assert sorted(bundle_sizes(store)) == [count * (size + 8) for count in (255, 256)]


@pytest.mark.slow
def test_idle_bundles_give_up_their_memory_to_a_new_one(store):
    client, values = store.connect(), {b"k": bytes(MOST_BYTES // 512)}
    client.send(Op.SET, b"k", values[b"k"])
    sizes = [len(make_popular(client, values, [b"k"] * count)) for count in (200, 201, 202)]
    assert sorted(bundle_sizes(store)) == sizes[1:]


def test_bundles_leave_room_for_every_connection():
    with Store(descriptors=(256, 256)) as store:
        client, values = store.connect(), {b"k": bytes(70_000)}
        client.send(Op.SET, b"k", values[b"k"])
        for count in range(1, 33):
            make_popular(client, values, [b"k"] * count)
        assert len(bundle_sizes(store)) == 4
        assert [store.connect().add(b"n", 1) for _ in range(191)] == list(range(1, 192))
