"""A real coordinator and real agents on loopback, and ways to wait for what they do."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[3]
MUSTER = os.environ.get("MUSTER_BIN", str(ROOT / "build/cli/muster"))
PATIENCE = 150
IDLE = "exec sleep 600"


def until(condition, what=None, patience=PATIENCE):
    """Returns the first true value of condition(). `what` may be a function."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > patience:
            raise TimeoutError(what() if callable(what) else what or "a condition never held")
        # Most conditions run a command, which takes CPU time from what is waited for.
        time.sleep(min(0.02 + waited / 10, 0.2))
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def placed(status):
    """A job's ranks, without their pace and what they use, which change all the time."""
    pace = "step steps_per_second collectives wait waiting_seconds"
    varying = f"{pace} is_stopped cpu_percent memory_bytes gpu_percent".split()
    return [{key: rank[key] for key in rank.keys() - varying} for rank in status["ranks"]]


def clean_environment():
    """Without whatever would point a command at someone's real pool, or at real GPUs."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MUSTER_")}
    if "MUSTER_LIBRARY" in os.environ:
        env["MUSTER_LIBRARY"] = os.environ["MUSTER_LIBRARY"]
    return {**env, "CUDA_VISIBLE_DEVICES": ""}


class Process:
    """A muster command in the background, with stdout and stderr in one file."""

    def __init__(self, argv, env, log, cwd):
        self.log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self.pid = self.popen.pid

    def output(self):
        return self.log.read_text(errors="replace")

    def says(self, pattern):
        """Waits for output that matches, and returns the match."""
        return until(
            lambda: re.search(pattern, self.output(), re.MULTILINE),
            lambda: f"no {pattern!r} in:\n{self.output()}",
        )

    def signal(self, signo):
        self.popen.send_signal(signo)

    def wait(self):
        return self.popen.wait(PATIENCE)

    def kill(self):
        self.popen.kill()
        self.wait()

    def stop(self):
        """As an operator would, so that a sanitized build gets to look for leaks."""
        self.signal(signal.SIGCONT)
        for signo, patience in (signal.SIGTERM, 3), (signal.SIGTERM, 10), (signal.SIGKILL, 10):
            self.signal(signo)
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self.popen.wait(patience)


class Job:
    def __init__(self, pool, job_id):
        self.pool, self.id = pool, job_id

    def status(self):
        return self.pool.status(self.id)["jobs"][0]

    def until(self, condition):
        """Waits for a status of which condition(status) holds, and returns it."""

        def check():
            status = self.status()
            if condition(status):
                return status
            assert status["ended_at"] is None, f"the job has ended: {status['detail']}"

        return until(check, lambda: json.dumps(self.pool.status(), indent=1))

    def running(self, world=None, generation=None):
        """Waits until all its ranks run, at that size and in that generation if they are given."""
        return self.until(
            lambda status: (
                status["state"] == "running"
                and not status["detail"].startswith("stopping")
                and all(rank["state"] == "running" for rank in status["ranks"])
                and world in (None, status["world_size"])
                and generation in (None, status["generation"])
            )
        )

    def hosts(self):
        """By rank."""
        return [rank["host"] for rank in self.status()["ranks"]]

    def pids(self):
        return [rank["pid"] for rank in self.status()["ranks"]]

    def wait(self):
        return self.pool.muster("wait", self.id).returncode

    def logs(self, *flags):
        return self.pool.muster("logs", self.id, *flags, stderr=subprocess.STDOUT).stdout

    def says(self, pattern):
        return until(
            lambda: re.search(pattern, self.logs(), re.MULTILINE),
            lambda: f"no {pattern!r} in:\n{self.logs()}",
        )


class Pool:
    """Commands and ranks run in `dir`."""

    def __init__(self, folder):
        self.dir = folder
        self.program = MUSTER
        self.env = {
            **clean_environment(),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_STATE_HOME": str(folder / "state"),
        }
        self.token_file = folder / "config/muster/token"
        self.processes = []
        self.coordinator = self.address = None
        self.agents = {}

    def spawn(self, *args, env=None, prefix=()):
        log = self.dir / f"{len(self.processes)}-{args[0]}.log"
        argv = [*prefix, self.program, *map(str, args)]
        self.processes.append(Process(argv, {**self.env, **(env or {})}, log, self.dir))
        return self.processes[-1]

    def start(self, *flags, listen="127.0.0.1:0", **options):
        """Starts the coordinator. To start it again, give listen=pool.address."""
        self.coordinator = self.spawn("coordinator", "--listen", listen, *flags, **options)
        self.address = self.coordinator.says(r"listening on (\S+)\n")[1]
        self.env["MUSTER_COORDINATOR"] = self.address
        return self

    def agent(self, name, *flags, slots=1, **options):
        """Starts an agent, and a coordinator if there is none, and waits until it has joined."""
        if not self.coordinator:
            self.start()
        slot_flags = [] if slots is None else ["--slots", slots]
        agent = self.spawn("agent", "--name", name, *slot_flags, *flags, **options)
        agent.says(r"joined \S+ as")
        self.agents[name] = agent
        return agent

    def add(self, names, *flags, **options):
        for name in names:
            self.agent(name, *flags, **options)

    def muster(self, *args, env=None, **options):
        return subprocess.run(
            [self.program, *map(str, args)],
            env={**self.env, **(env or {})},
            **{
                "cwd": self.dir,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE,
                "text": True,
                "timeout": PATIENCE,
                **options,
            },
        )

    def do(self, *args, **options):
        """A command that must succeed. Returns its stdout."""
        result = self.muster(*args, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def submit(self, flags, program=IDLE, **options):
        """`flags` are parted by spaces. `program` is a shell script, or a list of words."""
        words = ["sh", "-c", program] if isinstance(program, str) else program
        return Job(self, self.do("submit", *flags.split(), "--", *words, **options).strip())

    def status(self, *job):
        return json.loads(self.do("status", *job, "--json"))

    def host(self, name):
        return next((host for host in self.status()["hosts"] if host["name"] == name), None)

    def host_becomes(self, name, state):
        return until(
            lambda: (host := self.host(name)) and host["state"] == state and host,
            lambda: f"{name} is not {state}: {self.host(name)}",
        )

    def close(self):
        for process in reversed(self.processes):
            process.signal(signal.SIGCONT)
        for process in reversed(self.processes):
            process.stop()
        for process in self.processes:
            print(f"--- {process.log.name}\n{process.output()[-4000:]}")
