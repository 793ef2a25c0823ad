"""Discovery from a real Ray cluster, whose nodes are loopback addresses."""

import contextlib
import secrets
import shutil
import socket
import tempfile

import psutil
import pytest
from hosts_support import free_port, slots_by_host
from pool import Process

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


class Ray:
    def __init__(self, pool, stack):
        self.pool, self.stack = pool, stack
        self.token = secrets.token_hex(16)
        self.port, self.dashboard_port = free_port(), free_port()
        # Ray's unix sockets go under it, and pytest's folders are too long for those.
        self.dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))
        self.env = {
            **{name: value for name, value in pool.env.items() if "proxy" not in name.lower()},
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": self.dir,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
            # Its workers would only idle.
            "RAY_enable_worker_prestart": "0",
        }

    def start(self, address, flags):
        flags += f" --node-ip-address={address} --block --disable-usage-stats"
        argv = [shutil.which("ray"), "start", *flags.split(), "--object-store-memory=80000000"]
        node = Process(argv, self.env, self.pool.dir / f"ray-{address}.log", self.pool.dir)
        self.stack.callback(stop, node)
        node.says("Ray runtime started")
        return node

    def start_head(self, address):
        self.head = f"{address}:{self.port}"
        dashboard = f"--dashboard-host=127.0.0.1 --dashboard-port={self.dashboard_port}"
        self.start(address, f"--head --port={self.port} {dashboard} --num-cpus=0")

    def add_node(self, address, cpus):
        return self.start(address, f"--address={self.head} --num-cpus={cpus}")


def stop(node):
    if node.popen.poll() is not None:
        return
    family = psutil.Process(node.pid).children(recursive=True)
    node.stop()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def ray(pool):
    if any(name != "lo" for _, name in socket.if_nameindex() if has_address(name)):
        pytest.skip("Ray listens on every interface and calls out; run under scripts/isolated")
    with contextlib.ExitStack() as stack:
        yield Ray(pool, stack)


def has_address(interface):
    addresses = psutil.net_if_addrs().get(interface, [])
    return any(address.family != psutil.AF_LINK for address in addresses)


def test_a_job_follows_a_ray_cluster_that_gains_and_loses_a_node(pool, ray):
    ray.start_head("127.0.0.2")
    source = "--discovery", f"ray:http://127.0.0.1:{ray.dashboard_port}"
    pool.env.pop("RAY_AUTH_TOKEN", None)
    refused = pool.muster("coordinator", "--listen", "127.0.0.1:0", *source)
    assert refused.returncode == 1 and "RAY_AUTH_TOKEN" in refused.stderr

    pool.start(*source, env={"RAY_AUTH_TOKEN": ray.token})
    for number, name in enumerate(["head", "a", "b"], start=2):
        pool.agent(name, "--advertise-addr", f"127.0.0.{number}", slots=4)
    ray.add_node("127.0.0.3", cpus=1)
    job = pool.submit("--min 1 --max all --settle 0 --max-failures 0")
    job.running(world=1)
    assert (slots_by_host(pool)["head"], pool.host("b")["state"]) == (0, "unlisted")

    node = ray.add_node("127.0.0.4", cpus=2)
    job.running(world=3)
    assert job.hosts() == list("abb")
    stop(node)

    assert job.running(world=1)["last_failure"] is None
    assert (job.hosts(), pool.host("b")["state"]) == (["a"], "unlisted")
