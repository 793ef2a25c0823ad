"""A coordinator and agents on loopback, in a temporary folder that goes when they do."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
MUSTER = Path(os.environ.get("MUSTER_BIN", ROOT / "build/cli/muster"))
PATIENCE = 120.0

T = TypeVar("T")
Json = dict[str, Any]
Word = str | int | Path


def until(
    condition: Callable[[], T | None], what: str, patience: float = PATIENCE, pause: float = 0.02
) -> T:
    """Returns the first true value of condition(). `what` completes "waiting for"."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
    return value


class Process:
    """Runs in a session of its own, out of Ctrl-C's reach, with all its output in one file."""

    def __init__(self, argv: Sequence[Word], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                list(map(str, argv)),
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def says(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.output(), re.MULTILINE)
            if has_ended and not match:
                raise RuntimeError(f"{self.log.stem} ended early:\n{self.output()}")
            return match

        return until(search, f"{pattern!r} from {self.log.stem}")

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def stop(self) -> None:
        """The second SIGTERM tells an agent not to wait for its ranks' grace."""
        self.popen.send_signal(signal.SIGCONT)
        for patience in 1, 10:
            self.popen.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(patience)
                return
        self.kill()


class Cluster:
    """Made by local_cluster(). Commands and ranks run in `dir`."""

    def __init__(self, folder: Path) -> None:
        self.dir = folder
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("MUSTER_")},
            "CUDA_VISIBLE_DEVICES": "",
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_STATE_HOME": str(folder / "state"),
        }
        if "MUSTER_LIBRARY" in os.environ:
            self.env["MUSTER_LIBRARY"] = os.environ["MUSTER_LIBRARY"]
        self.processes: list[Process] = []
        self.agents: dict[str, Process] = {}

    def spawn(self, name: str, *argv: Word) -> Process:
        """Starts any program, which is stopped with the cluster."""
        log = self.dir / f"{len(self.processes)}-{name}.log"
        self.processes.append(Process(argv, self.env, log))
        return self.processes[-1]

    def start_coordinator(self, *flags: Word) -> None:
        listen = "--listen", "127.0.0.1:0"
        coordinator = self.spawn("coordinator", MUSTER, "coordinator", *listen, *flags)
        self.env["MUSTER_COORDINATOR"] = coordinator.says(r"listening on (\S+)\n")[1]

    def add_agent(self, name: str, *flags: Word, slots: int = 1) -> Process:
        """Returns once it has joined."""
        agent = self.spawn(name, MUSTER, "agent", "--name", name, "--slots", slots, *flags)
        agent.says(r"joined \S+ as")
        self.agents[name] = agent
        return agent

    def muster(self, *words: Word) -> str:
        """Runs a command that must succeed, and returns its stdout."""
        argv = [str(MUSTER), *map(str, words)]
        result = subprocess.run(
            argv, env=self.env, cwd=self.dir, capture_output=True, text=True, timeout=PATIENCE
        )
        if result.returncode:
            raise RuntimeError(f"muster {words[0]} exited {result.returncode}: {result.stderr}")
        return result.stdout

    def submit(self, flags: Sequence[Word], program: Sequence[Word]) -> str:
        """Returns the job's id."""
        return self.muster("submit", *flags, "--", *program).strip()

    def status(self, *job: str) -> Json:
        status: Json = json.loads(self.muster("status", *job, "--json"))
        return status

    def job(self, job: str) -> Json:
        status: Json = self.status(job)["jobs"][0]
        return status

    def job_until(self, job: str, condition: Callable[[Json], object], what: str) -> Json:
        """Returns the first status of which the condition holds. Fails if the job ends first."""

        def check() -> Json | None:
            status = self.job(job)
            if condition(status):
                return status
            if status["ended_at"]:
                raise RuntimeError(f"job {job} {status['state']} before {what}: {status['detail']}")
            return None

        return until(check, what, pause=0.1)


@contextlib.contextmanager
def empty_cluster() -> Iterator[Cluster]:
    """With no coordinator yet."""
    # Its processes have sessions of their own, and would outlive a benchmark that just died.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            # No signal may cut the clearing up short.
            stops = signal.SIGINT, signal.SIGTERM
            handlers = {number: signal.signal(number, signal.SIG_IGN) for number in stops}
            for process in reversed(cluster.processes):
                process.stop()
            for number, handler in handlers.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def local_cluster(*coordinator_flags: Word) -> Iterator[Cluster]:
    with empty_cluster() as cluster:
        cluster.start_coordinator(*coordinator_flags)
        yield cluster
