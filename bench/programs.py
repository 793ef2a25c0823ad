"""The commands that bench/recovery runs as ranks, and the environments that they need."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster import Word
from marks import MARKS

RANKS = Path(__file__).resolve().with_name("ranks")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"
SAVE_EVERY = 10


@dataclass(frozen=True)
class Environment:
    name: str
    setup: str = "bench/peers/setup"

    def program(self, name: str = "python") -> Path:
        return CACHE / f"{self.name}-venv/bin" / name


TRAINERS = Environment("trainers")
NVRX = Environment("nvrx")
TORCHFT = Environment("torchft")
HOROVOD = Environment("horovod", "tests/long/horovod/setup")


@dataclass(frozen=True)
class Program:
    argv: Sequence[Word]
    environment: Environment | None = None
    saves: bool = False  # A checkpoint, every SAVE_EVERY steps.


def script(name: str, environment: Environment | None = None) -> Program:
    python = environment.program() if environment else sys.executable
    return Program([python, RANKS / name], environment)


def trainer(name: str, save_every: int = SAVE_EVERY, pause: float = 0.1) -> Program:
    """The pause stands for a GPU's part of the step, in which the CPU is free."""
    flags = f"--save-every={save_every}", f"--pause={pause}"
    return Program([TRAINERS.program(), RANKS / name, *flags], TRAINERS, saves=bool(save_every))


MARK_AND_SLEEP = (
    f"echo $EPOCHREALTIME $RANK $WORLD_SIZE $BASHPID $BASHPID >> {MARKS}; exec sleep 300"
)
SHELL_RANK = Program(["bash", "-c", MARK_AND_SLEEP])
FSDP_RANK = trainer("fsdp_rank.py")
BUSY_FSDP_RANK = trainer("fsdp_rank.py", save_every=0, pause=0)
TRAINER_RANK = trainer("trainer_rank.py")
LIGHTNING_RANK = trainer("lightning_rank.py")
DDP_RANK = script("ddp_rank.py")
IN_PLACE_RANK = script("in_place_rank.py")
TORCHFT_RANK = script("torchft_rank.py", TORCHFT)
NVRX_RANK = script("nvrx_rank.py", NVRX)
HOROVOD_RANK = script("horovod_rank.py", HOROVOD)
