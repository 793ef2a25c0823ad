"""A stray or broken client costs little memory and one log line, and harms nobody else."""

import contextlib
import random
import socket

import pytest
from store_support import READY, VALIDATE, Op, Store, encode, request

# Room for the sanitizers' own books. Each test offers the store far more than this to hold.
GROWTH_MAX = 48 << 20


@pytest.fixture
def store():
    """A store whose memory, data and waiting client must come through the test unharmed."""
    with Store() as running:
        bystander = running.connect()
        bystander.send(Op.SET, b"kept", b"value")
        bystander.start_waiting(Op.WAIT, [b"finished"])
        memory_before = running.memory()

        def finish():
            running.connect().add(b"finished", 1)
            assert bystander.read(1) == READY
            assert bystander.get(b"kept") == b"value"
            assert running.memory() - memory_before < GROWTH_MAX
            return running.stop()

        running.finish = finish
        yield running


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", "not a TCPStore request"),
        (b"\x16\x03\x01\x02\x00\x01", "TORCH_TCPSTORE_TLS"),
        (b"\x00" + encode(1 << 40), "a key of more than"),
        (VALIDATE + b"\x63", "not a TCPStore request"),
        (VALIDATE + request(Op.SET, b"k", -1), "a value of more than"),
        (VALIDATE + request(Op.WAIT, 1 << 62), "keys in one request"),
        (VALIDATE + request(Op.ADD, b"kept", 1), "'kept', whose value is not a number"),
    ],
    ids=["http", "tls", "key", "opcode", "value", "count", "add"],
)
def test_a_bad_request_is_dropped(store, sent, reason):
    for _ in range(10):
        store.connect(sent).expect_hang_up()
    (line,) = store.finish()
    assert reason in line and "127.0.0.1" in line


def test_random_bytes(store):
    generator = random.Random(1)
    for opening in [b"", VALIDATE] * 150:
        client = store.connect(opening + bytes([generator.randrange(20)]))
        with contextlib.suppress(ConnectionError):
            client.socket.sendall(generator.randbytes(2000))
            client.read(1000)
            pytest.fail("noise was answered at length")
        client.socket.close()
    assert len(store.finish()) == 1


def test_claimed_lengths_reserve_nothing(store):
    for _ in range(100):
        store.connect().start_waiting(Op.SET, b"k", 64 << 20)
        store.connect().start_waiting(Op.MULTI_SET, 131072)
    assert store.finish() == []


def test_idle_connections_are_held(store):
    idle = [store.connect(b"") for _ in range(500)]
    idle[0].socket.sendall(VALIDATE)
    assert idle[0].get(b"kept") == b"value"
    assert store.finish() == []


def test_idle_connections_cannot_use_up_the_descriptors():
    with Store(descriptors=(64, 64)) as store:
        member = store.connect()
        assert member.add(b"n", 1) == 1
        idle = [store.connect(b"") for _ in range(200)]
        assert store.connect().add(b"n", 1) == 2
        assert member.add(b"n", 1) == 3
        idle[0].expect_hang_up()
        (line,) = store.stop()
    assert "sent no request" in line


@pytest.mark.parametrize("value_size", [1000, 1 << 20], ids=["copied", "shared"])
def test_a_client_that_never_reads_is_held(store, value_size):
    client, value = store.connect(), b"v" * value_size
    client.send(Op.SET, b"k", value)
    client.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):
        for _ in range(2000):
            client.socket.sendall(request(Op.GET, b"k") * 10_000)
    assert store.connect().get(b"k") == value
    assert store.finish() == []


def test_many_readers_share_one_large_value(store):
    writer = store.connect()
    writer.send(Op.SET, b"k", b"v" * (4 << 20))
    writer.get(b"kept")
    for _ in range(20):
        reader = store.connect()
        reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.send(Op.MULTI_GET, [b"k"] * 10)
        assert reader.number() == 4 << 20
    assert store.finish() == []


def test_a_flood_behind_a_wait_is_dropped(store):
    client = store.connect()
    client.start_waiting(Op.WAIT, [b"never"])
    with pytest.raises(ConnectionError):
        for _ in range(2000):
            client.socket.sendall(request(Op.GET, b"k") * 10_000)
    (line,) = store.finish()
    assert "while waiting" in line
