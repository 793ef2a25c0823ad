"""Bad input gets one clear line, and the job that was running never notices."""

import contextlib
import hashlib
import random
import socket
import ssl
import struct
import subprocess
import threading

import psutil
import pytest
from forwarder import endpoint
from pool import PATIENCE, placed, until
from store_support import VALIDATE, Client, Op, encode

# Room for the sanitizers' own books.
GROWTH_MAX = 48 << 20
STRAY_BYTES = {
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "random": random.Random(1).randbytes(1 << 16),
    "huge frame": b"\xff" * 64,
    "huge record": b"\x16\x03\x01\xff\xff\x01\xff\xff\xff" + bytes(64),
    "huge key": VALIDATE + bytes([Op.SET]) + encode(1 << 40),
}


@pytest.fixture
def bystander(pool):
    pool.agent("a", slots=2)
    job = pool.submit("--min 1", "echo store $MASTER_ADDR:$MASTER_PORT; exec sleep 600")
    job.store = job.says(r"store (\S+)$")[1]
    ranks = placed(job.running())
    yield job
    assert placed(job.running(generation=0)) == ranks


def complaint(result, status=1):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def is_hung_up_on(connection, sent=b""):
    with connection, contextlib.suppress(ConnectionError):
        connection.sendall(sent)
        while connection.recv(4096):
            pass
    return True


def dial(address):
    return socket.create_connection(endpoint(address), PATIENCE)


@pytest.mark.parametrize(
    "command", ["agent --name b", "status", "cancel 1", "submit --min 1 true", "run --min 1 true"]
)
def test_a_wrong_token(pool, bystander, command):
    (pool.dir / "wrong").write_text("not the token\n")
    result = pool.muster(*command.split(), env={"MUSTER_TOKEN_FILE": "wrong"})

    assert "refused our token; use a copy of its --token-file" in complaint(result)
    pool.coordinator.says("127.0.0.1 has the wrong token")
    assert (len(pool.status()["hosts"]), len(pool.status()["jobs"])) == (1, 1)


def test_a_missing_or_empty_token(pool):
    (pool.dir / "empty").write_text("\n")

    assert "no token at absent" in complaint(pool.muster("agent", "--token-file", "absent"))
    assert "is empty" in complaint(pool.muster("coordinator", "--token-file", "empty"))


@pytest.mark.parametrize("name", ["a", "A"])
def test_a_second_agent_under_a_live_name(pool, bystander, name):
    result = pool.muster("agent", "--name", name, "--state-dir", "other")

    assert "an agent named a is already connected" in complaint(result)


@pytest.mark.parametrize("command", ["agent --name a", "coordinator --listen 127.0.0.1:0"])
def test_a_state_folder_in_use(pool, bystander, command):
    assert "stop it or set --state-dir" in complaint(pool.muster(*command.split()))


def test_a_busy_port(pool, bystander):
    for command in ["coordinator", "--state-dir", "other"], ["store"]:
        result = pool.muster(*command, "--listen", pool.address)
        assert f"cannot listen on {pool.address}: the port is in use" in complaint(result)


def test_a_busy_port_is_not_put_down_to_another_flag(pool, bystander):
    flags = "--state-dir", "other", "--listen", "127.0.0.1:0", "--http", pool.address
    said = complaint(pool.muster("coordinator", *flags))

    assert "--http: cannot listen" in said and "--listen" not in said


@pytest.mark.parametrize("flag", ["coordinator --listen", "coordinator --http", "store --listen"])
def test_a_port_without_its_host(pool, flag):
    result = pool.muster(*flag.split(), 29380)

    assert "'29380' is only a port; write HOST:29380" in complaint(result, 2)


@pytest.mark.parametrize("command", ["status", "wait 1", "logs -f 1", "run --min 1 true"])
def test_an_unreachable_coordinator(pool, command):
    pool.start().coordinator.stop()

    assert f"nothing listens at {pool.address}" in complaint(pool.muster(*command.split()))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--min 3 --max 2", "the minimum size, 3, is above the maximum, 2"),
        ("--hosts 3:2", "the minimum size, 3, is above the maximum, 2"),
        ("--min 3 --max 3 --multiple-of 2", "--multiple-of"),
        ("", "needs a size"),
        ("--min 0", "'0' is not a whole number"),
        ("--min 1 --hosts 1", "either --hosts"),
        ("--min 1 --grace soon", "'soon' is not a duration"),
        ("--min 1 --name 7", "taken for a job id"),
        ("--min 1 --env NEVER_SET", "NEVER_SET is not set"),
        ("--min 1 --env-file absent", "cannot read absent"),
        ("--min 1 --nodes 2", "--nodes"),
    ],
)
def test_wrong_flags(pool, bystander, flags, words):
    assert words in complaint(pool.muster("submit", *flags.split(), "--", "true"), 2)
    assert len(pool.status()["jobs"]) == 1


@pytest.mark.parametrize("command", ["status", "wait", "cancel", "logs"])
def test_an_unknown_job(pool, bystander, command):
    assert "there is no job '99'" in complaint(pool.muster(command, 99))


@pytest.mark.parametrize(
    ("flags", "program", "status", "words"),
    [
        ("", "no-such-program", 127, "'no-such-program' was not found"),
        ("", "./plain", 126, "cannot run './plain': Permission denied"),
        ("", "./windows", 127, "carriage return"),
        ("--chdir absent", "true", 127, "cannot enter"),
    ],
)
def test_a_program_that_no_host_can_start(pool, bystander, flags, program, status, words):
    (pool.dir / "plain").touch()
    (pool.dir / "windows").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (pool.dir / "windows").chmod(0o755)
    pool.add("bc", "--label", "use=free")
    job = pool.submit(f"--min 2 --require use=free {flags}", [program])

    assert words in complaint(pool.muster("wait", job.id), status)
    ended = job.status()
    assert (ended["resets"], ended["last_failure"]["kind"]) == (0, "spawn")


def test_a_missing_program_does_not_queue_for_a_busy_host(pool, bystander):
    pool.submit("--min 1").running()
    pool.agent("b")

    assert pool.submit("--min 1", ["no-such-program"]).wait() == 127


def test_a_host_that_alone_lacks_the_program_sits_out(pool):
    (pool.dir / "bin").mkdir()
    (pool.dir / "bin/train").symlink_to("/bin/sh")
    pool.agent("a")
    pool.add("bc", env={"PATH": f"{pool.dir}/bin"})
    job = pool.submit("--min 2 --max 3 --max-failures 0", ["train", "-c", "true"])

    assert job.wait() == 0
    assert job.hosts() == ["b", "c"]
    assert job.logs().count("'train' was not found") == 1


@pytest.mark.parametrize("port", ["coordinator", "store"])
def test_stray_bytes_and_idle_connections(pool, bystander, port):
    address = pool.address if port == "coordinator" else bystander.store
    server = pool.coordinator if port == "coordinator" else pool.agents["a"]
    memory, lines = psutil.Process(server.pid).memory_info().rss, server.output().count("\n")
    with contextlib.ExitStack() as idle:
        for _ in range(200):
            idle.enter_context(dial(address))
        for sent in list(STRAY_BYTES.values()) * 10:
            assert is_hung_up_on(dial(address), sent)

        assert psutil.Process(server.pid).memory_info().rss - memory < GROWTH_MAX
        assert 1 <= server.output().count("\n") - lines <= len(STRAY_BYTES)
        rank = Client(idle.enter_context(dial(bystander.store)))
        rank.socket.sendall(VALIDATE)
        assert rank.add(b"count", 3) == 3
        assert pool.submit("--min 1", "true").wait() == 0


@pytest.mark.slow
def test_a_connection_that_proves_nothing_is_dropped_in_time(pool, bystander):
    silent, unfinished = dial(pool.address), dial(pool.address)

    assert is_hung_up_on(unfinished, b"\x16\x03\x01\x02\x00\x01")
    assert is_hung_up_on(silent)


def test_a_jobs_store_is_closed_to_other_addresses(pool, bystander):
    stranger = socket.create_connection(endpoint(bystander.store), PATIENCE, ("127.0.0.9", 0))

    assert is_hung_up_on(stranger, VALIDATE + bytes([Op.COUNT_KEYS]))
    pool.agents["a"].says(r"127\.0\.0\.9")


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"\xff" * 4, "larger than the limit"),
        (struct.pack(">I", 3) + b"\xff" * 3, "not a valid message"),
    ],
    ids=["huge length", "not a valid message"],
)
def test_nonsense_from_a_holder_of_the_token(pool, bystander, sent, words):
    key = hashlib.sha256(pool.token_file.read_bytes().strip()).hexdigest()
    tls = ["openssl", "s_client", "-quiet", "-psk_identity", "muster", "-psk", key]
    subprocess.run([*tls, "-connect", pool.address], input=sent, timeout=PATIENCE, check=False)

    pool.coordinator.says(f"hung up: 127.0.0.1 sent .*{words}")


@pytest.fixture
def certificate(tmp_path):
    path = tmp_path / "certificate.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path]
    request = ["openssl", "req", "-x509", "-subj", "/CN=127.0.0.1", *key, "-out", path]
    subprocess.run(request, check=True, capture_output=True)
    return path


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("has_certificate", [False, True])
def test_a_tls_client_without_the_key(pool, bystander, certificate, has_certificate, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = version
    if has_certificate:
        context.load_cert_chain(certificate)

    with dial(pool.address) as connection, pytest.raises(ssl.SSLError, match="ALERT"):
        context.wrap_socket(connection)


def test_a_tls_server_with_a_certificate_in_place_of_the_key(pool, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    handshakes = []

    def serve(listener):
        for _ in range(2):
            try:
                handshakes.append(context.wrap_socket(listener.accept()[0], server_side=True))
            except OSError:
                handshakes.append("refused")

    pool.start()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        # Even a certificate that the machine trusts is no proof of the token.
        env = {
            "MUSTER_COORDINATOR": f"127.0.0.1:{listener.getsockname()[1]}",
            "SSL_CERT_FILE": str(certificate),
        }
        assert "is not a muster coordinator" in complaint(pool.muster("status", env=env))
        pool.spawn("agent", "--name", "a", env=env).says("is not a muster coordinator")
        until(lambda: len(handshakes) == 2)
    assert handshakes == ["refused", "refused"]


def test_only_loopback_is_bound_and_the_token_is_private(pool, bystander):
    daemons = [psutil.Process(process.pid) for process in (pool.coordinator, pool.agents["a"])]
    listening = {
        tuple(connection.laddr)
        for process in daemons + daemons[1].children(recursive=True)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }

    transfer_ports = listening - {endpoint(pool.address), endpoint(bystander.store)}
    assert len(listening) == 3 and len(transfer_ports) == 1
    assert {host for host, _ in listening} == {"127.0.0.1"}
    assert pool.token_file.stat().st_mode & 0o777 == 0o600
