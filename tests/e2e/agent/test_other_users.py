"""What muster keeps from the other users of a machine."""

import contextlib
import os
import signal
import socket
import subprocess

import psutil
import pytest
from namespace_support import pings_store, two_machines
from pool import PATIENCE, until
from puppets import BUILD
from store_support import VALIDATE, Client, Op, Store, has_ipv6, request
from torchrun_support import UNTIL_STOPPED, free_port, node, stop_ranks

NOBODY = 65534
PING = VALIDATE + bytes([Op.PING]) + b"ping"
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture(params=["linux", "gvisor"])
def kernel(request, pool):
    if request.param == "gvisor":
        pool.env["LD_PRELOAD"] = str(BUILD / "tests/standins/libgvisor.so")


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
def test_a_jobs_store_serves_other_users_only_if_it_is_told_to(kernel, pool, flags):
    agent = pool.agent("a", *flags)
    variables = rank_variables(pool.submit("--min 1"))
    store = variables["MASTER_ADDR"], variables["MASTER_PORT"]

    assert answer(0, *store) == b"ping"
    assert answer(NOBODY, *store) == (b"ping" if flags else b"")
    if not flags:
        agent.says("is another user's.*--store-allow")


@needs_root
def test_nor_does_it_take_the_writes_of_one_who_has_left(kernel, pool):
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


@needs_root
@pytest.mark.parametrize("flags", [[], ["--store-allow", "192.0.2.2"]], ids=["default", "allowed"])
def test_a_store_serves_no_other_user_of_another_host(pool, flags):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        far.ip("address add 192.0.2.3/24 dev right")
        pool.start(listen="192.0.2.1:29300", prefix=head.enter)
        agent = pool.agent("a", *flags, prefix=head.enter)
        pool.agent("b", prefix=far.enter)
        script = 'echo "store $MASTER_PORT for $RANK"; exec sleep 600'
        run = pool.spawn("run", "--hosts", 2, "--", "sh", "-c", script, prefix=head.enter)
        store = "192.0.2.1", run.says(r"store (\d+) for 1$")[1]

        assert pings_store(far, "192.0.2.2", *store, user=NOBODY) == bool(flags)
        assert not pings_store(far, "192.0.2.3", *store, user=NOBODY)
        assert pings_store(far, "192.0.2.2", *store)
        agent.says("from 192.0.2.[23], since it is another user's.*--store-allow")
        run.stop()


@needs_root
@pytest.mark.parametrize("ports", ["", ":2000-3000"], ids=["same-ports", "other-ports"])
def test_nor_of_a_host_behind_nat(pool, ports):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        head.ip("route add 192.0.2.9 via 192.0.2.2")
        rules = f"""add table nat
            add chain nat out {{ type nat hook postrouting priority 100; }}
            add rule nat out ip daddr 192.0.2.1 meta l4proto tcp snat to 192.0.2.9{ports}"""
        subprocess.run([*far.enter, "nft", "-f", "-"], input=rules, text=True, check=True)
        pool.start(listen="192.0.2.1:29300", prefix=head.enter)
        agent = pool.agent("a", prefix=head.enter)
        pool.agent("b", "--advertise-addr", "192.0.2.9", prefix=far.enter)
        script = 'echo "store $MASTER_PORT for $RANK"; exec sleep 600'
        run = pool.spawn("run", "--hosts", 2, "--", "sh", "-c", script, prefix=head.enter)
        route = far, "192.0.2.2", "192.0.2.1", run.says(r"store (\d+) for 1$")[1]

        assert not pings_store(*route, user=NOBODY)
        assert pings_store(*route)
        agent.says("from 192.0.2.9, since it is another user's")
        run.stop()


@needs_root
def test_nor_does_the_master_port_lead_one_there(pool):
    with contextlib.ExitStack() as stack:
        machines = two_machines(stack, pool.dir)
        flags = "--nnodes 2 --master-addr 192.0.2.1 --master-port 29500 --node-rank"
        launchers = [
            node(pool, f"{flags} {rank}", f"echo up; {UNTIL_STOPPED}", prefix=machine.enter)
            for rank, machine in enumerate(machines)
        ]
        for launcher in launchers:
            launcher.says("^up$")

        route = machines[1], "192.0.2.2", "192.0.2.1", 29500
        assert pings_store(*route)
        assert not pings_store(*route, user=NOBODY)
        launchers[0].says("from 192.0.2.2, since it is another user's")
        stop_ranks(pool)
        assert [launcher.wait() for launcher in launchers] == [0, 0]
