"""A real coordinator under the light agents of scale_load, and what each event costs it."""

import contextlib
import json
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cluster import MUSTER, PATIENCE, Cluster, Json, Word, empty_cluster

LOAD_GENERATOR = MUSTER.parents[1] / "bench/scale_load"
SLOTS = 8


class Talker:
    """A process whose lines are awaited without polling, since some events take a millisecond."""

    def __init__(self, cluster: Cluster, *argv: Word) -> None:
        self.name = Path(str(argv[0])).name
        self.popen = subprocess.Popen(
            list(map(str, argv)),
            env=cluster.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.lines: list[str] = []
        self.taken = 0
        self.has_ended = False
        self.news = threading.Condition()
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()

    def listen(self) -> None:
        assert self.popen.stdout
        for line in self.popen.stdout:
            with self.news:
                self.lines.append(line)
                self.news.notify()
        with self.news:
            self.has_ended = True
            self.news.notify()

    def tell(self, line: str) -> None:
        print(line, file=self.popen.stdin, flush=True)

    def says(self, pattern: str) -> re.Match[str]:
        """Waits for the next line that matches."""
        deadline = time.monotonic() + PATIENCE
        with self.news:
            while True:
                while self.taken < len(self.lines):
                    self.taken += 1
                    if match := re.search(pattern, self.lines[self.taken - 1]):
                        return match
                if self.has_ended or not self.news.wait(deadline - time.monotonic()):
                    last = "".join(self.lines[-5:])
                    raise RuntimeError(f"no {pattern!r} from {self.name}, which said:\n{last}")

    def cpu_seconds(self) -> float:
        """As clock_getcpuclockid(3) would name the clock."""
        return time.clock_gettime(~self.popen.pid << 3 | 2)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def kill(self) -> None:
        with self.popen:
            self.popen.kill()
            self.listener.join()


@dataclass
class Cost:
    seconds: float = 0
    cpu_seconds: float = 0  # The coordinator's.
    messages: float = 0
    bytes: float = 0  # Before the link folds ranks and leaves out repeated GPUs.


class LoadedPool:
    """Made by loaded_pool(). Each event fails if it leaves ranks that are not whole."""

    def __init__(self, cluster: Cluster, hosts: int, flags: tuple[Word, ...]) -> None:
        self.cluster, self.hosts, self.flags = cluster, hosts, flags
        self.coordinators: list[Talker] = []
        self.peak_megabytes = 0.0
        self.generation = 0
        self.start_coordinator("127.0.0.1:0")
        token_file = cluster.dir / "config/muster/token"
        self.load = Talker(cluster, LOAD_GENERATOR, self.address, token_file)

    def start_coordinator(self, listen: str) -> None:
        argv = MUSTER, "coordinator", "--listen", listen, *self.flags
        self.coordinator = Talker(self.cluster, *argv)
        self.coordinators.append(self.coordinator)
        self.address = self.coordinator.says(r"listening on (\S+)")[1]
        self.cluster.env["MUSTER_COORDINATOR"] = self.address

    def tally(self) -> Json:
        self.load.tell("tally")
        tally: Json = json.loads(self.load.says(r"^\{.*")[0])
        return tally

    @contextlib.contextmanager
    def measuring(self, before: Json | None = None) -> Iterator[Cost]:
        cost, before, first = Cost(), before or self.tally(), self.coordinator
        began, cpu_before = time.monotonic(), first.cpu_seconds()
        yield cost
        cost.seconds = time.monotonic() - began
        cost.cpu_seconds = self.coordinator.cpu_seconds()
        cost.cpu_seconds -= cpu_before if self.coordinator is first else 0
        after = self.tally()
        cost.messages = after["messages"] - before["messages"]
        cost.bytes = after["bytes"] - before["bytes"]
        self.peak_megabytes = max(self.peak_megabytes, self.coordinator.peak_megabytes())

    def check_ranks(self) -> None:
        tally = self.tally()
        expected = {"ranks": self.hosts * SLOTS, "generation": self.generation, "is_whole": True}
        if not expected.items() <= tally.items():
            raise RuntimeError(f"the agents have {tally}, and should have {expected}")

    def submit(self) -> None:
        """A job for the whole pool, which no failure ends."""
        limits = "--max-failures", 1000, "--blacklist-after", 0, "--backoff", 0
        self.cluster.submit(["--min", self.hosts * SLOTS, *limits], ["train"])

    def join(self, *, starts_job: bool) -> Cost:
        """All dial at once. It ends when the last is welcome, or the waiting job has started."""
        before = self.tally()
        self.load.tell(f"join {self.hosts}")
        self.load.says("dialling")
        with self.measuring(before) as cost:
            self.load.says("all are welcome")
            if starts_job:
                self.coordinator.says(r"job 1: started \d+ ranks")
        if starts_job:
            self.check_ranks()
        return cost

    def reset_by(self, command: str) -> Cost:
        """The coordinator announces a reset when the last host has acknowledged its start."""
        with self.measuring() as cost:
            self.load.tell(command)
            announced = self.coordinator.says(
                rf"job 1: reset (\d+): .* -> {self.hosts * SLOTS} ranks"
            )
        self.generation = int(announced[1])
        self.check_ranks()
        return cost

    def fail_rank(self) -> Cost:
        return self.reset_by("fail")

    def lose_hosts(self, count: int) -> Cost:
        """It includes the second for which the coordinator waits for a closed link to return."""
        self.cluster.muster("scale", 1, "--min", SLOTS)
        self.hosts -= count
        return self.reset_by(f"lose {count}")

    def restart(self) -> Cost:
        """From SIGKILL until the last agent is welcome again. No rank may be touched."""
        with self.measuring() as cost:
            self.coordinator.kill()
            self.start_coordinator(self.address)
            self.load.says("all are welcome")
        self.check_ranks()
        return cost

    def idle(self, seconds: float) -> Cost:
        with self.measuring() as cost:
            time.sleep(seconds)
        return cost

    def train(self) -> Cost:
        """Over two rounds of reports. They go on afterwards."""
        self.load.tell("train")
        cost = self.idle(2 * min(max(self.hosts / 1000, 1), 10))
        if cost.messages < 1.5 * self.hosts or not self.cluster.job("1")["step"]:
            raise RuntimeError("the agents' steps have not reached the coordinator")
        return cost

    def await_journal(self) -> Cost:
        """Outlasts the delay with which coordinator/journal/journal.c writes what is not urgent."""
        return self.idle(0.6 + self.hosts / 3000)

    def status(self, *words: Word) -> Cost:
        with self.measuring() as cost:
            output = self.cluster.muster("status", *words)
        cost.bytes = len(output)
        return cost

    def queue(self, jobs: int) -> Cost:
        with self.measuring() as cost:
            self.load.tell(f"queue {jobs}")
            self.load.says("all are queued")
        return cost

    def hosts_lost(self) -> int:
        """By the coordinators' own account."""
        lines = (line for coordinator in self.coordinators for line in coordinator.lines)
        return sum(bool(re.match(r"\S+ host \S+ was lost", line)) for line in lines)


@contextlib.contextmanager
def loaded_pool(hosts: int, *coordinator_flags: Word) -> Iterator[LoadedPool]:
    with empty_cluster() as cluster:
        pool = LoadedPool(cluster, hosts, coordinator_flags)
        try:
            yield pool
        finally:
            pool.coordinator.kill()
            pool.load.kill()
