"""A coordinator, an agent for each host, and a job that is given only its size."""

import time
from collections.abc import Sequence

from cluster import MUSTER, Cluster, Word
from marks import Mark
from processes import cpu_share, family
from programs import Program

from launchers.base import Launcher, Size

WATCH_SECONDS = 0.5
IDLE_SHARE = 0.1


class Muster(Launcher):
    def __init__(self, cluster: Cluster, program: Program, flags: Sequence[Word] = ()) -> None:
        super().__init__(cluster, program)
        self.flags = flags
        self.is_warm = "--preload=none" not in flags

    def run_alone(self) -> None:
        self.cluster.spawn(
            "run", MUSTER, "run", "--slots", 1, *self.flags, "--", *self.program.argv
        )

    def start(self, size: Size) -> None:
        self.cluster.start_coordinator()
        for _ in range(size.hosts):
            self.add_host()
        sizes: list[Word] = ["--min", size.least, "--max", size.most]
        self.cluster.submit([*sizes, *self.flags], self.program.argv)

    def add_host(self) -> None:
        self.equip(len(self.agents))
        self.agents.append(self.cluster.add_agent(f"host{len(self.agents)}"))

    def has_failed(self) -> bool:
        return "job 1: failed" in self.cluster.processes[0].output()

    def helpers(self, ranks: Sequence[Mark]) -> list[int]:
        """The agents' descendants, but for the ranks and theirs.

        The agents are left out, since they are never idle while they copy a job's commits.
        """
        working = {pid for rank in ranks for pid in family(rank.pid)}
        return [pid for agent in self.agents for pid in family(agent.pid)[1:] if pid not in working]

    def warm_up(self, ranks: Sequence[Mark], gap: float) -> None:
        """The gap from their first step, and longer while the next ranks are still importing."""
        if not self.is_warm:
            return

        def is_idle() -> bool:
            try:
                return cpu_share(self.helpers(ranks), WATCH_SECONDS) < IDLE_SHARE
            except OSError:
                return False

        due = max(rank.time for rank in ranks) + gap
        time.sleep(max(0, due - WATCH_SECONDS - time.time()))
        self.wait_for(is_idle, "the end of the next ranks' imports")
