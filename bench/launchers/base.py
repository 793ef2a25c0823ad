"""What all launchers have in common."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from cluster import Cluster, Process, until
from marks import Mark, Marks
from programs import Program

T = TypeVar("T")


class Size(NamedTuple):
    """The hosts at the start, and the fewest and most that the job takes."""

    hosts: int
    least: int
    most: int


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    return port


class Launcher(ABC):
    replaces_ranks = True

    def __init__(self, cluster: Cluster, program: Program) -> None:
        self.cluster, self.program = cluster, program
        self.gpus: Sequence[str] = ()
        self.agents: list[Process] = []
        self.marks = Marks(cluster.dir)
        cluster.env |= {
            "OMP_NUM_THREADS": "1",
            "TMPDIR": str(cluster.dir),
            "HF_HOME": str(cluster.dir / "huggingface"),
            "HF_HUB_OFFLINE": "1",
        }
        # gVisor, which lacks this file, would give some ranks loopback's IPv6 address.
        if Path("/proc/self/syscall").exists():
            cluster.env["GLOO_SOCKET_IFNAME"] = "lo"

    @abstractmethod
    def start(self, size: Size) -> None: ...

    def run_alone(self) -> None:
        """One command, one host, one rank."""
        self.start(Size(1, 1, 1))

    def add_host(self) -> None:
        raise TypeError(f"{type(self).__name__} cannot take in a host")

    def remove_host(self) -> None:
        raise TypeError(f"{type(self).__name__} cannot give up a host")

    def warm_up(self, ranks: Sequence[Mark], gap: float) -> None:
        """Waits for whatever the launcher prepares for the next reset while those ranks run."""
        return

    def has_failed(self) -> bool:
        """Whether it is known that no more ranks will come."""
        return any(process.popen.poll() is not None for process in self.cluster.processes)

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

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        def check() -> T | None:
            has_failed = self.has_failed()
            value = condition()
            if has_failed and not value:
                raise RuntimeError(f"the job failed before {what}")
            return value

        return until(check, what, pause=0.05)

    def formed(self, world: int, after: Sequence[Mark] = ()) -> list[Mark]:
        """Waits for that many ranks that were not among `after`, and returns their first marks."""

        def first_marks() -> list[Mark] | None:
            by_rank = {mark.rank: mark for mark in self.marks.firsts(after) if mark.world == world}
            return [by_rank[rank] for rank in range(world)] if len(by_rank) == world else None

        return self.wait_for(first_marks, f"the first marks of {world} new ranks")
