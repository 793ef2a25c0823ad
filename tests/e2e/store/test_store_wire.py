"""The protocol, in raw bytes."""

import socket

import pytest
from store_support import CANCELLED, READY, Op, Store, encode, request


@pytest.fixture
def store():
    with Store() as running:
        yield running


def test_the_numbering_of_pytorch_2_1_shares_the_port(store):
    old, new = store.connect(b""), store.connect()
    exchanges = [
        (b"\x03" + encode(b"init/") + encode(1), encode(1)),
        (b"\x00" + encode(b"/k") + encode(b"a"), b""),
        (b"\x08" + encode(b"/k") + encode(b"b"), b""),
        (b"\x01" + encode(b"/k") + encode(b"ab") + encode(b"c"), encode(b"c")),
        (b"\x02" + encode(b"/k"), encode(b"c")),
        (b"\x0a" + encode(1) + encode(b"/m") + encode(b"d"), b""),
        (b"\x09" + encode([b"/m", b"/k"]), encode(b"d") + encode(b"c")),
        (b"\x07" + encode(b"/m"), encode(1)),
        (b"\x04" + encode([b"/m"]), b"\1"),
        (b"\x05" + encode([b"/m"]) + b"\x0b", CANCELLED),
        (b"\x06" + b"\x05" + encode([b"/m"]), encode(2)),
    ]
    for sent, expected in exchanges:
        old.socket.sendall(sent)
        assert old.read(len(expected)) == expected
    assert new.get(b"/k") == b"c"
    new.send(Op.SET, b"/m", b"")
    assert old.read(1) == READY


def test_a_wait_ends_with_its_last_key(store):
    waiter, writer = store.connect(), store.connect()
    waiter.start_waiting(Op.WAIT, [b"a", b"b"])
    writer.add(b"a", 1)
    writer.get(b"a")
    assert not waiter.has_reply()
    writer.send(Op.COMPARE_SET, b"b", b"", b"1")
    assert waiter.read(1) == READY


def test_a_cancel_that_comes_too_late_gets_both_replies(store):
    waiter = store.connect()
    waiter.start_waiting(Op.WAIT, [b"k"])
    store.connect().add(b"k", 1)
    waiter.send(Op.CANCEL_WAIT)
    assert waiter.read(2) == READY + CANCELLED
    assert waiter.get(b"k") == b"1"


def test_a_barrier_releases_everyone_at_the_last_arrival(store):
    *early, last = (store.connect() for _ in range(200))
    for client in early:
        client.start_waiting(Op.BARRIER, b"barrier", 200)
    early.pop().socket.close()
    assert last.get(b"barrier") == b"199"
    assert not any(client.has_reply() for client in early)
    last.send(Op.BARRIER, b"barrier", 200)
    assert all(client.read(1) == READY for client in [*early, last])


def test_each_push_serves_the_next_consumer(store):
    producer, *consumers = (store.connect() for _ in range(4))
    for consumer in consumers:
        consumer.start_waiting(Op.WAIT, [b"queue"])
    for item in (b"a", b"b", b"c"):
        producer.send(Op.QUEUE_PUSH, b"queue", item)
        consumer = consumers.pop(0)
        assert consumer.read(1) == READY
        consumer.send(Op.QUEUE_POP, b"queue")
        assert (consumer.number(), consumer.string()) == (1, item)
        assert not any(other.has_reply() for other in consumers)


def test_a_woken_client_can_wake_the_next(store):
    clients = [store.connect() for _ in range(100)]
    for index, client in enumerate(clients):
        client.start_waiting(Op.WAIT, [b"%d" % index])
        client.send(Op.ADD, b"%d" % (index + 1), 7)
    store.connect().add(b"0", 1)
    assert all(client.read(9) == READY + encode(7) for client in clients)


def test_writes_of_a_client_that_left_at_once_are_applied(store):
    writer, reader = store.connect(), store.connect()
    writer.add(b"admitted", 1)
    writer.socket.sendall(request(Op.APPEND, b"log", b"x" * 100) * 5000)
    writer.send(Op.SET, b"done", b"")
    writer.socket.close()
    reader.send(Op.WAIT, [b"done"])
    assert reader.read(1) == READY
    assert reader.get(b"log") == b"x" * 500_000


def test_replies_outlast_a_half_close(store):
    client, value = store.connect(), bytes(range(256)) * 4096
    client.socket.sendall(request(Op.SET, b"k", value) + request(Op.GET, b"k") * 20)
    client.socket.shutdown(socket.SHUT_WR)
    assert all(client.string() == value for _ in range(20))
    client.expect_hang_up()


def test_the_largest_key_value_and_list(store):
    client, key, value = store.connect(), b"k" * 8192, bytes(range(256)) * (1 << 18)
    client.send(Op.SET, key, value)
    assert hash(client.get(key)) == hash(value)
    keys = [b"%d" % index for index in range(131072)]
    client.send(Op.MULTI_SET, len(keys), *(field for key in keys for field in (key, key)))
    client.send(Op.MULTI_GET, keys)
    expected = b"".join(map(encode, keys))
    assert hash(client.read(len(expected))) == hash(expected)
