"""NVIDIA's Resiliency Extension: its launcher, and ranks for its in-process wrapper."""

from cluster import Word
from programs import NVRX

from launchers.bare import Bare
from launchers.base import Size, free_port
from launchers.torchrun import Torchrun


class FtLauncher(Torchrun):
    """It takes torchrun's flags. Its own waits, which are for GPUs and networks, are off."""

    def command(self) -> list[Word]:
        return [
            NVRX.program("ft_launcher"),
            "--workers-stop-timeout=0",
            "--ft-gpu-memory-reclaim-timeout=0",
            "--ft-enable-nic-healthcheck=false",
        ]


class InProcess(Bare):
    """The wrapper is tuned in ranks/nvrx_rank.py."""

    def start(self, size: Size) -> None:
        self.cluster.env["WRAPPER_PORT"] = str(free_port())
        # Or PyTorch would log a warning each time that the wrapper polls its store.
        self.cluster.env["TORCH_CPP_LOG_LEVEL"] = "ERROR"
        super().start(size)

    def variables(self, rank: int, world: int) -> dict[str, str]:
        variables = super().variables(rank, world)
        # With it, the wrapper would check a GPU at each restart, and fail for lack of one.
        del variables["LOCAL_RANK"]
        return variables
