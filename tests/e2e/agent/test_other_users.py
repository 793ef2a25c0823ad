"""What muster keeps from the other users of a machine."""

import contextlib
import os
import signal
import socket

import psutil
import pytest
from pool import PATIENCE, until
from store_support import VALIDATE, Client, Op, Store, has_ipv6, request
from torchrun_support import UNTIL_STOPPED, free_port, node, stop_ranks

NOBODY = 65534
PING = VALIDATE + bytes([Op.PING]) + b"ping"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def dial(user, host, port, source=None):
    """A socket belongs to the user who made it."""
    os.seteuid(user)
    try:
        connection = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        os.seteuid(0)
    connection.settimeout(PATIENCE)
    if source:
        connection.bind((source, 0))
    connection.connect((host, int(port)))
    return connection


def answer(user, host, port, question=PING, **options):
    with dial(user, host, port, **options) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(question)
        return connection.recv(4)
    return b""


def rank_variables(job):
    (rank,) = job.running()["ranks"]
    return psutil.Process(rank["pid"]).environ()


def test_the_token_and_the_state_are_private_whatever_the_umask(pool):
    pool.start("--http", "127.0.0.1:0", prefix=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    pool.agent("a")
    assert pool.submit("--min 1", "echo words").wait() == 0

    state = pool.dir / "state/muster/coordinator"
    paths = [pool.token_file, state, *state.rglob("*")]
    assert {"journal.db", "http-token", "log.0"} <= {path.name for path in paths}
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


@needs_root
def test_a_ranks_socket_serves_only_the_agents_user(pool):
    pool.agent("a")
    name = rank_variables(pool.submit("--min 1"))["MUSTER_SOCKET"]

    def greeting(user):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            os.seteuid(user)
            try:
                connection.connect("\0" + name)
            finally:
                os.seteuid(0)
            return connection.recv(1)

    assert greeting(NOBODY) == b""
    assert greeting(0) != b""


@needs_root
@pytest.mark.parametrize("flags", [[], ["--store-allow", "127.0.0.1"]], ids=["default", "allowed"])
def test_a_jobs_store_serves_other_users_only_if_it_is_told_to(pool, flags):
    agent = pool.agent("a", *flags)
    variables = rank_variables(pool.submit("--min 1"))
    store = variables["MASTER_ADDR"], variables["MASTER_PORT"]

    assert answer(0, *store) == b"ping"
    assert answer(NOBODY, *store) == (b"ping" if flags else b"")
    if not flags:
        agent.says("is another user's.*--store-allow")


@needs_root
def test_nor_does_it_take_the_writes_of_one_who_has_left(pool):
    agent = pool.agent("a")
    variables = rank_variables(pool.submit("--min 1"))
    store = variables["MASTER_ADDR"], variables["MASTER_PORT"]
    agent.signal(signal.SIGSTOP)
    threads = psutil.Process(agent.pid).threads()
    until(lambda: all(psutil.Process(each.id).status() == "stopped" for each in threads))
    with dial(NOBODY, *store) as connection:
        connection.sendall(VALIDATE + request(Op.ADD, b"count", 10))
    agent.signal(signal.SIGCONT)

    agent.says("was closed at once")
    with dial(0, *store) as connection:
        connection.sendall(VALIDATE)
        assert Client(connection).add(b"count", 1) == 1


@needs_root
@pytest.mark.parametrize(
    ("listen", "host", "source"),
    [("127.0.0.1", "127.0.0.1", "127.0.0.9"), ("[::]", "::1", None), ("[::]", "127.0.0.1", None)],
    ids=["ipv4", "ipv6", "mapped"],
)
def test_a_store_on_its_own_serves_no_other_user(listen, host, source):
    if "::" in listen and not has_ipv6():
        pytest.skip("no IPv6")
    with Store(listen=f"{listen}:0") as store:
        assert answer(0, host, store.port, source=source) == b"ping"
        assert answer(NOBODY, host, store.port, source=source) == b""


@needs_root
@pytest.mark.parametrize("flags", [[], ["--store-allow", "127.0.0.1"]], ids=["default", "allowed"])
def test_nor_one_who_has_left_unless_it_is_told_to(flags):
    with Store(*flags) as store:
        store.process.send_signal(signal.SIGSTOP)
        threads = psutil.Process(store.process.pid).threads()
        until(lambda: all(psutil.Process(each.id).status() == "stopped" for each in threads))
        with dial(NOBODY, store.host, store.port) as connection:
            connection.sendall(VALIDATE + request(Op.ADD, b"count", 10))
        store.process.send_signal(signal.SIGCONT)

        client = store.connect()
        client.add(b"admitted", 1)
        assert client.add(b"count", 0) == (10 if flags else 0)
        assert any("closed at once" in line for line in store.stop()) != bool(flags)


@needs_root
def test_the_master_port_leads_no_other_user_to_the_store(pool):
    port = free_port()
    flags = f"--nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank"
    for launcher in [node(pool, f"{flags} {i}", f"echo up; {UNTIL_STOPPED}") for i in (0, 1)]:
        launcher.says("^up$")

    until(lambda: answer(0, "127.0.0.1", port) == b"ping")
    assert answer(NOBODY, "127.0.0.1", port) != b"ping"
    stop_ranks(pool)


@needs_root
def test_horovods_rendezvous_serves_no_other_user(pool):
    pool.agent("a")
    port = rank_variables(pool.submit("--horovod --min 1"))["HOROVOD_GLOO_RENDEZVOUS_PORT"]
    question = b"GET / HTTP/1.1\r\n\r\n"

    assert answer(NOBODY, "127.0.0.1", port, question) == b""
    assert answer(0, "127.0.0.1", port, question) == b"HTTP"
