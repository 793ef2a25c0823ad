"""torchrun, tuned to notice changes and to regroup as soon as it can."""

import sys

from cluster import Cluster, Word
from programs import Program

from launchers.base import Launcher, Size, free_port


class Torchrun(Launcher):
    def __init__(self, cluster: Cluster, program: Program) -> None:
        super().__init__(cluster, program)
        cluster.env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        # As a flag, PyTorch 2.11 would refuse it.
        cluster.env["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = "0"
        self.port = free_port()

    def command(self) -> list[Word]:
        return [sys.executable, "-m", "torch.distributed.run"]

    def spawn(self, *flags: Word) -> None:
        tuning = "--local-addr=127.0.0.1", "--monitor-interval=0.01", "--max-restarts=100"
        argv = *self.command(), *tuning, *flags, "--no-python", *self.program.argv
        self.equip(len(self.agents))
        self.agents.append(self.cluster.spawn(type(self).__name__.lower(), *argv))

    def run_alone(self) -> None:
        """With no rendezvous, which spares it the second that it waits for more hosts."""
        self.spawn("--nnodes=1", f"--master-port={self.port}")

    def start(self, size: Size) -> None:
        self.size = size
        for _ in range(size.hosts):
            self.add_host()

    def add_host(self) -> None:
        self.spawn(
            f"--nnodes={self.size.least}:{self.size.most}",
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{self.port}",
            "--rdzv-conf=last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=3,"
            f"is_host={int(not self.agents)}",
        )
