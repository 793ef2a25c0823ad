"""What the daemons tell a service manager, and what the agent tells an orchestrator's probes."""

import secrets
import socket

import pytest
from hosts_support import free_port
from http_support import exchange
from pool import PATIENCE, until


class Manager(socket.socket):
    """The receiving end of systemd's notification protocol."""

    def __init__(self, address):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.bind(address.replace("@", "\0"))
        self.settimeout(PATIENCE)
        self.env = {"NOTIFY_SOCKET": address}

    def hears(self, line):
        while line not in self.recv(4096).decode().splitlines():
            pass

    def has_heard_nothing(self):
        self.setblocking(False)
        with pytest.raises(BlockingIOError):
            self.recv(4096)


@pytest.fixture
def manager():
    with Manager(f"@muster-{secrets.token_hex(8)}") as manager:
        yield manager


def test_a_coordinator_is_ready_when_it_takes_commands(pool, tmp_path_factory):
    address = f"127.0.0.1:{free_port()}"
    with Manager(str(tmp_path_factory.mktemp("m") / "notify")) as manager:
        pool.spawn("coordinator", "--listen", address, env=manager.env)
        assert manager.recv(4096).decode() == f"READY=1\nSTATUS=listening on {address}"
    pool.do("status", "--coordinator", address)


def test_a_daemon_that_cannot_start_is_never_ready(pool, manager):
    pool.agent("a")
    assert pool.muster("coordinator", "--listen", pool.address, env=manager.env).returncode == 1
    assert pool.muster("agent", "--name", "a", env=manager.env).returncode == 1
    manager.has_heard_nothing()


def test_an_agent_is_ready_without_its_coordinator_and_says_when_it_has_one(pool, manager):
    pool.start().coordinator.stop()
    probe = f"127.0.0.1:{free_port()}"

    def probes():
        return [exchange(probe, "GET", path).status for path in ("/healthz", "/readyz", "/")]

    pool.spawn("agent", "--name", "a", "--probe-listen", probe, env=manager.env)
    manager.hears("READY=1")
    assert probes() == [200, 503, 404]

    pool.start(listen=pool.address)
    manager.hears(f"STATUS=joined {pool.address}")
    assert probes() == [200, 200, 404]

    pool.coordinator.kill()
    manager.hears(f"STATUS=connecting to {pool.address}")
    assert probes() == [200, 503, 404]


def test_children_cannot_speak_for_a_daemon(pool, manager):
    hook = 'echo "[$NOTIFY_SOCKET]" >> hook'
    pool.start("--on-event", hook, env=manager.env).agent("a", env=manager.env)
    job = pool.submit("--min 1", 'echo "socket [$NOTIFY_SOCKET]"')
    assert job.wait() == 0 and "socket []" in job.logs()
    seen = pool.dir / "hook"
    assert set(until(lambda: seen.exists() and seen.read_text().split())) == {"[]"}


@pytest.mark.parametrize(
    ("address", "complaint"),
    [("vsock:2:9", "NOTIFY_SOCKET is ignored"), ("@muster-nobody", "cannot notify")],
)
def test_a_daemon_works_on_without_its_manager(pool, address, complaint):
    pool.agent("a", env={"NOTIFY_SOCKET": address}).says(complaint)
    assert pool.submit("--min 1", "true").wait() == 0


@pytest.mark.parametrize(("address", "status"), [("127.0.0.1:port", 2), (None, 1)])
def test_a_probe_address_that_is_wrong_or_taken_is_refused(pool, address, status):
    result = pool.start().muster("agent", "--probe-listen", address or pool.address)
    assert result.returncode == status and "--probe-listen" in result.stderr
