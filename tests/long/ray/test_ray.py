"""Discovery and deploy/ray/agents.py on a real Ray cluster, whose nodes are loopback addresses."""

import contextlib
import secrets
import shutil
import signal
import sys
import tempfile

import psutil
import pytest
from hosts_support import free_port, slots_by_host
from pool import ROOT, Process, until
from recipe_support import require_isolation, submit_saver, trains

pytestmark = pytest.mark.timeout(900)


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
            "RAY_worker_register_timeout_seconds": "300",
            # Its workers would only idle.
            "RAY_enable_worker_prestart": "0",
        }

    def start(self, address, flags):
        flags += f" --node-ip-address={address} --block --disable-usage-stats"
        argv = [shutil.which("ray"), "start", *flags.split(), "--object-store-memory=80000000"]
        # As under `ray start &` in a script.
        argv = ["env", "--ignore-signal=INT", "--unset=OMP_NUM_THREADS", *argv]
        # A node gives up if its parts take 15 s to start, as they can on a loaded machine.
        for _ in range(3):
            node = Process(argv, self.env, self.pool.dir / f"ray-{address}.log", self.pool.dir)
            self.stack.callback(stop, node)
            if has_started(node):
                return node
        pytest.fail(f"Ray did not start:\n{node.output()}")

    def start_head(self, address, has_dashboard=True):
        self.head = f"{address}:{self.port}"
        dashboard = f"--dashboard-host=127.0.0.1 --dashboard-port={self.dashboard_port}"
        dashboard += f" --include-dashboard={has_dashboard}"
        self.start(address, f"--head --port={self.port} {dashboard} --num-cpus=0")

    def add_node(self, address, cpus):
        return self.start(address, f"--address={self.head} --num-cpus={cpus}")

    def lend(self, flags):
        """Starts the recipe."""
        argv = [sys.executable, ROOT / "deploy/ray/agents.py", "--token-file", self.pool.token_file]
        env = {**self.env, "RAY_ADDRESS": self.head}
        driver = Process([*argv, *flags.split()], env, self.pool.dir / "driver.log", self.pool.dir)
        self.pool.processes.append(driver)
        return driver


def has_started(node):
    def is_up():
        return "Ray runtime started" in node.output()

    until(lambda: is_up() or node.popen.poll() is not None, node.output, patience=300)
    return is_up()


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
    require_isolation()
    with contextlib.ExitStack() as stack:
        yield Ray(pool, stack)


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


def addresses_of(job):
    return sorted(job.pool.host(name)["address"] for name in job.hosts())


def test_the_recipe_s_agents_follow_the_nodes_and_let_ranks_save_when_it_ends(pool, ray):
    pool.start()
    ray.start_head("127.0.0.2", has_dashboard=False)
    ray.add_node("127.0.0.3", cpus=3)
    refused = ray.lend(f"--agents 1 -- --coordinator {pool.address} --no-such-flag")
    assert refused.wait() == 1 and "exited with 2" in refused.output()

    # There is room for one agent so far, and the third never gets any.
    driver = ray.lend(f"--agents 3 --cpus 2 -- --coordinator {pool.address}")
    job = submit_saver(pool)
    trains(job, world=2)
    assert [psutil.Process(pid).environ()["OMP_NUM_THREADS"] for pid in job.pids()] == ["1", "1"]
    node = ray.add_node("127.0.0.4", cpus=2)
    trains(job, world=4)
    assert addresses_of(job) == ["127.0.0.3"] * 2 + ["127.0.0.4"] * 2
    stop(node)
    generation = trains(job, world=2)
    assert addresses_of(job) == ["127.0.0.3"] * 2

    host, earlier = job.hosts()[0], job.status()["last_failure"]
    driver.signal(signal.SIGTERM)
    assert driver.wait() == 0
    assert (pool.dir / f"saved-{generation}-1").exists()
    assert job.status()["last_failure"] == earlier
    pool.host_becomes(host, "absent")
