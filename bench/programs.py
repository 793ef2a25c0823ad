"""The commands that benchmarks run as ranks, and the environments that they need."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster import Word
from isolation import OUTER_NAMESPACE
from marks import MARKS

RANKS = Path(__file__).resolve().with_name("ranks")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "muster"
SAVE_EVERY = 10
DISTILGPT2 = "distilbert/distilgpt2"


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


def model_folder(name: str) -> Path:
    """Fetches a model of Hugging Face's, unless this is already cut off from the network."""
    if Path(name).is_dir():
        return Path(name).resolve()
    if not TRAINERS.program().exists():
        sys.exit(f"this benchmark needs transformers; run {TRAINERS.setup}")
    fetch = (
        "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], "
        "allow_patterns=['config.json', 'model.safetensors']))"
    )
    env = {**os.environ, "HF_HUB_OFFLINE": "1"} if OUTER_NAMESPACE in os.environ else None
    found = subprocess.check_output([TRAINERS.program(), "-c", fetch, name], env=env, text=True)
    return Path(found.strip())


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
