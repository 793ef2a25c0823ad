"""torchft's lighthouse, and a replica group of one rank on each host."""

from programs import TORCHFT

from launchers.bare import Bare
from launchers.base import Size, free_port

# Five of the ranks' heartbeats. A recovery is mostly this wait.
TIMEOUT_MS = 100


class Torchft(Bare):
    def start(self, size: Size) -> None:
        address = f"127.0.0.1:{free_port()}"
        lighthouse = self.cluster.spawn(
            "lighthouse",
            TORCHFT.program("torchft_lighthouse"),
            f"--bind={address}",
            f"--min_replicas={size.least}",
            "--quorum_tick_ms=10",
            f"--join_timeout_ms={TIMEOUT_MS}",
            f"--heartbeat_timeout_ms={TIMEOUT_MS}",
        )
        lighthouse.says("listening on")
        self.cluster.env["TORCHFT_LIGHTHOUSE"] = f"http://{address}"
        super().start(size)
