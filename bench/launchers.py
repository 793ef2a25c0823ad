"""Ways to start the same job, with one rank on each host, and the marks that its ranks leave."""

import contextlib
import os
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster import MUSTER, Cluster, Process, Word, empty_cluster, until
from isolation import is_isolated

MARKS = "marks"
SHELL_RANK = (
    "bash",
    "-c",
    f"echo $EPOCHREALTIME $RANK $WORLD_SIZE $BASHPID $BASHPID >> {MARKS}; exec sleep 300",
)
DDP_RANK = sys.executable, Path(__file__).resolve().with_name("recovery_rank.py"), MARKS
IN_PLACE_RANK = sys.executable, DDP_RANK[1].with_name("recovery_in_place_rank.py"), MARKS
# Where tests/long/horovod/setup puts it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOROVOD_BIN = CACHE / "muster/horovod-venv/bin"
HOROVOD_RANK = HOROVOD_BIN / "python", DDP_RANK[1].with_name("recovery_horovod_rank.py"), MARKS


@dataclass(frozen=True)
class Mark:
    """A rank has started, or has finished a step. Its `life` changes at every reset."""

    time: float
    rank: int
    world: int
    pid: int
    life: str

    @staticmethod
    def parse(line: str) -> "Mark":
        time, rank, world, pid, life = line.split()
        return Mark(float(time.replace(",", ".")), int(rank), int(world), int(pid), life)


class Launcher(ABC):
    def __init__(self, cluster: Cluster, program: Sequence[Word]) -> None:
        self.cluster, self.program = cluster, program
        self.gpus: Sequence[str] = ()
        self.agents: list[Process] = []
        self._marks: list[Mark] = []
        self._read_to = 0
        (cluster.dir / MARKS).touch()
        cluster.env["OMP_NUM_THREADS"] = "1"
        # gVisor, which lacks this file, would give some ranks loopback's IPv6 address.
        if Path("/proc/self/syscall").exists():
            cluster.env["GLOO_SOCKET_IFNAME"] = "lo"
        cluster.env["TMPDIR"] = str(cluster.dir)

    @abstractmethod
    def run_alone(self) -> None:
        """One command, one host, one rank."""

    @abstractmethod
    def start(self, hosts: int) -> None:
        """A job for one to three hosts, on this many."""

    @abstractmethod
    def add_host(self) -> None: ...

    def equip(self, host: int) -> None:
        """For what is spawned next. NCCL lets hosts share a GPU if their ids differ."""
        if self.gpus:
            self.cluster.env |= {
                "CUDA_VISIBLE_DEVICES": self.gpus[host % len(self.gpus)],
                "NCCL_HOSTID": f"host{host}",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_SOCKET_FAMILY": "AF_INET",
                "NCCL_IB_DISABLE": "1",
            }

    def has_failed(self) -> bool:
        """Whether it is known that no more ranks will come."""
        return False

    def remove_host(self) -> None:
        raise TypeError("only a launcher with a list of hosts can give one up")

    def marks(self) -> list[Mark]:
        """Reads only what is new, so that watching takes no CPU from the ranks."""
        with (self.cluster.dir / MARKS).open("rb") as file:
            file.seek(self._read_to)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._read_to += len(whole_lines + newline)
        self._marks += map(Mark.parse, whole_lines.decode().splitlines())
        return self._marks

    def formed(self, world: int, after: Sequence[Mark] = ()) -> list[Mark]:
        """Waits for that many ranks that were not among `after`, and returns their first marks."""
        old_lives = {mark.life for mark in after}

        def first_marks() -> list[Mark] | None:
            by_rank: dict[int, Mark] = {}
            for mark in self.marks():
                is_new = mark.rank not in by_rank or by_rank[mark.rank].life != mark.life
                if mark.world == world and mark.life not in old_lives and is_new:
                    by_rank[mark.rank] = mark
            if len(by_rank) < world and self.has_failed():
                raise RuntimeError("the job has failed")
            return [by_rank[rank] for rank in range(world)] if len(by_rank) == world else None

        try:
            return until(first_marks, f"{world} new ranks", pause=0.05)
        except (TimeoutError, RuntimeError, KeyboardInterrupt) as error:
            error.add_note(f"in a job under {type(self).__name__}: {self.program[1]}")
            for process in self.cluster.processes:
                error.add_note(f"--- {process.log.name}\n{process.output()[-2000:]}")
            raise


class Muster(Launcher):
    """`flags` and `substitute`, a program to run in place of the usual one, make other modes."""

    def __init__(
        self,
        cluster: Cluster,
        program: Sequence[Word],
        flags: Sequence[Word] = (),
        substitute: Sequence[Word] = (),
    ) -> None:
        super().__init__(cluster, substitute or program)
        self.flags = flags

    def run_alone(self) -> None:
        self.cluster.spawn("run", MUSTER, "run", "--slots", 1, *self.flags, "--", *self.program)

    def start(self, hosts: int) -> None:
        self.cluster.start_coordinator()
        for _ in range(hosts):
            self.add_host()
        self.cluster.submit(["--min", 1, "--max", 3, "--backoff", 0, *self.flags], self.program)

    def add_host(self) -> None:
        self.equip(len(self.agents))
        self.agents.append(self.cluster.add_agent(f"host{len(self.agents)}"))

    def has_failed(self) -> bool:
        return "job 1: failed" in self.cluster.processes[0].output()


class Torchrun(Launcher):
    """Tuned to notice changes and to regroup as soon as it can."""

    def __init__(self, cluster: Cluster, program: Sequence[Word]) -> None:
        super().__init__(cluster, program)
        cluster.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        # As a flag, PyTorch 2.11 would refuse it.
        cluster.env["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = "1"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def spawn(self, *flags: Word) -> None:
        command = sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"
        tuning = "--monitor-interval=0.01", "--max-restarts=100"
        argv = *command, *tuning, *flags, "--no-python", *self.program
        self.equip(len(self.agents))
        self.agents.append(self.cluster.spawn("torchrun", *argv))

    def run_alone(self) -> None:
        """At a fixed size, which spares it the second that it waits for more hosts."""
        self.spawn("--nnodes=1", f"--master-port={self.port}")

    def start(self, hosts: int) -> None:
        for _ in range(hosts):
            self.add_host()

    def add_host(self) -> None:
        self.spawn(
            "--nnodes=1:3",
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{self.port}",
            "--rdzv-conf=last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=3,"
            f"is_host={int(not self.agents)}",
        )


class Horovodrun(Launcher):
    """Horovod's own or muster's, with the same flags. Each host is an address of loopback's."""

    ADDRESSES = "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"

    def __init__(self, cluster: Cluster, program: Sequence[Word], command: Sequence[Word]) -> None:
        super().__init__(cluster, program)
        self.command, self.hosts = command, 0
        if not is_isolated():
            sys.exit("the hvd cases add addresses to loopback, so they need a network namespace")
        # horovodrun goes by ssh to an address that no interface had at its start.
        for address in self.ADDRESSES[1:]:
            subprocess.run(["ip", "address", "replace", f"{address}/8", "dev", "lo"], check=True)

    def list_hosts(self, count: int) -> None:
        self.hosts = count
        draft = self.cluster.dir / "hosts.new"
        draft.write_text("".join(f"{address}:1\n" for address in self.ADDRESSES[:count]))
        draft.replace(self.cluster.dir / "hosts")

    def run_alone(self) -> None:
        self.start(1)

    def start(self, hosts: int) -> None:
        self.list_hosts(hosts)
        flags: tuple[Word, ...] = "-np", hosts, "--min-np", 1, "--network-interface", "lo"
        discovery = "--host-discovery-script", "cat hosts"
        self.cluster.spawn("horovodrun", *self.command, *flags, *discovery, *self.program)

    def add_host(self) -> None:
        self.list_hosts(self.hosts + 1)

    def remove_host(self) -> None:
        self.list_hosts(self.hosts - 1)


class Bare(Launcher):
    """Ranks with nothing to supervise them. Their store is listening already, so none retries."""

    def __init__(self, cluster: Cluster, program: Sequence[Word]) -> None:
        super().__init__(cluster, program)
        store = cluster.spawn("store", MUSTER, "store", "--listen", "127.0.0.1:0")
        cluster.env |= {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": store.says(r"listening on \S+:(\d+)\n")[1],
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "TORCHELASTIC_RESTART_COUNT": "0",
        }

    def run_alone(self) -> None:
        self.start(1)

    def start(self, hosts: int) -> None:
        for rank in range(hosts):
            self.cluster.env |= {"RANK": str(rank), "WORLD_SIZE": str(hosts)}
            self.equip(rank)
            self.cluster.spawn("rank", *self.program)

    def add_host(self) -> None:
        raise TypeError("bare ranks cannot take in another")

    def has_failed(self) -> bool:
        return any(process.popen.poll() for process in self.cluster.processes)


LauncherKind = Callable[[Cluster, Sequence[Word]], Launcher]


@contextlib.contextmanager
def launching(
    kind: LauncherKind, program: Sequence[Word], gpus: Sequence[str] = ()
) -> Iterator[Launcher]:
    with empty_cluster() as cluster:
        launcher = kind(cluster, program)
        launcher.gpus = gpus
        yield launcher
