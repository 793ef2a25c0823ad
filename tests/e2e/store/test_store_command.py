"""`muster store` as a command: flags, signals and who may connect."""

import signal
import socket
import subprocess

import pytest
from store_support import MUSTER, PATIENCE, Op, Store, has_ipv6


def run_store(*flags):
    return subprocess.run(
        [MUSTER, "store", *flags], capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_and_releases_waiting_clients(stop_signal):
    with Store() as store:
        client = store.connect()
        client.start_waiting(Op.WAIT, [b"never"])
        store.process.send_signal(stop_signal)
        client.expect_hang_up()
        assert store.process.wait(PATIENCE) == 0
        assert store.stop() == []


def test_only_the_given_address_is_bound():
    with Store() as store, pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", store.port))


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
def test_ipv6():
    with Store("--store-allow", "::1", listen="[::1]:0") as store:
        assert store.connect().add(b"n", 2) == 2


def test_peers_outside_the_allow_list_are_refused_with_one_line():
    with Store("--store-allow", "127.0.0.2", "--store-allow", "127.0.1.0/24") as store:
        for _ in range(5):
            store.connect(b"", source="127.0.0.3").expect_hang_up()
        assert store.connect(source="127.0.0.2").add(b"n", 1) == 1
        assert store.connect(source="127.0.1.9").add(b"n", 1) == 2
        (line,) = store.stop()
    assert "127.0.0.3" in line and "--store-allow" in line


def test_it_raises_its_descriptor_limit():
    with Store(descriptors=(64, 512)) as store:
        assert store.descriptor_limit() == 512


def test_a_port_in_use_is_explained():
    with Store() as store:
        result = run_store("--listen", f"127.0.0.1:{store.port}")
    assert result.returncode == 1
    assert "in use" in result.stderr


@pytest.mark.parametrize(
    "flags", [("--listen", "127.0.0.1:http"), ("--store-allow", "10.0.0.0/40"), ("extra",)]
)
def test_wrong_usage(flags):
    result = run_store(*flags)
    assert result.returncode == 2
    assert all(word in result.stderr for word in flags)


def test_help_has_the_default_and_an_example():
    result = run_store("--help")
    assert result.returncode == 0
    assert "127.0.0.1:29400" in result.stdout and "muster store --listen" in result.stdout
