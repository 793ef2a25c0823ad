"""The folders that Hugging Face's Trainer saves."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import torch

from muster._agent import warn
from muster._trainers.whole_files import is_whole, peek

RECORD = "muster_state.pt"
STATE = "trainer_state.json"
# A checkpoint has this before its name while its step is being saved again.
_ASIDE = "replaced-"
_NAME = re.compile(rf"({_ASIDE})?checkpoint-([0-9]+)")
# The Trainer's own files. What a script adds to a checkpoint is not judged.
_OWN = re.compile(
    r"(adapter_|pytorch_)?model.*\.(safetensors|bin|index\.json)|(optimizer|scheduler|scaler)\.pt"
    rf"|training_args\.bin|(adapter_)?config\.json|{RECORD}"
)
_WEIGHTS = ("*.safetensors", "*model*.bin", "*/adapter_model.*", "global_step*", "*_fsdp_*")


def read_record(folder: Path) -> dict[str, Any] | None:
    if not (folder / RECORD).exists():
        return None
    record: dict[str, Any] = torch.load(folder / RECORD, map_location="cpu", weights_only=True)
    return record


def _arguments_in(folder: Path) -> dict[str, object]:
    return peek(folder / "training_args.bin", "num_processes", "save_on_each_node")


def ranks_in(folder: Path) -> int | None:
    """The size that saved it."""
    if isinstance(ranks := _arguments_in(folder).get("num_processes"), int):
        return ranks
    numbers = [
        int(match[1])
        for path in folder.iterdir()
        if (match := re.fullmatch(r"rng_state_([0-9]+)\.pth", path.name))
    ]
    if numbers:
        return max(2, max(numbers) + 1)
    return 1 if (folder / "rng_state.pth").exists() else None


def _needed_files(folder: Path) -> set[str]:
    needed = set()
    for index in folder.glob("*model*.index.json"):
        needed.update(json.loads(index.read_bytes()).get("weight_map", {}).values())
    names = {path.name for path in folder.iterdir()}
    # With save_only_model there are none of these.
    if not any(name.startswith(("optimizer.", "scheduler.", "rng_state")) for name in names):
        return needed
    # FSDP and DeepSpeed have names of their own.
    if "optimizer.pt" in names or not any("optimizer" in n or "global_step" in n for n in names):
        needed |= {"optimizer.pt", "scheduler.pt"}
    ranks = ranks_in(folder) or 1
    if ranks == 1:
        return needed | {"rng_state.pth"}
    generators = {f"rng_state_{rank}.pth" for rank in range(ranks)}
    is_on_each_node = _arguments_in(folder).get("save_on_each_node")
    return needed | (generators & names if is_on_each_node else generators)


def _is_whole_checkpoint(folder: Path) -> bool:
    return (
        is_whole(folder / STATE)
        and all(is_whole(path) for path in folder.iterdir() if _OWN.fullmatch(path.name))
        and any(any(folder.glob(pattern)) for pattern in _WEIGHTS)
        and all(is_whole(folder / name) for name in _needed_files(folder))
    )


def last_checkpoint(output_dir: str | os.PathLike[str]) -> str | None:
    """The whole checkpoint of the highest step in that folder, or None if there is none."""
    try:
        folders = [path for path in Path(output_dir).iterdir() if path.is_dir()]
    except FileNotFoundError:
        return None
    found = [
        (int(match[2]), not match[1], folder)
        for folder in folders
        if (match := _NAME.fullmatch(folder.name))
    ]
    for *_, folder in sorted(found, reverse=True):
        if _is_whole_checkpoint(folder):
            return str(folder)
        if os.environ.get("RANK", "0") == "0":
            warn(f"{folder} was cut short, and is skipped")
    return None


def begin_save(folder: Path, record: dict[str, Any]) -> None:
    """The Trainer would write over a checkpoint of the same step, which may be the only one."""
    aside = folder.with_name(_ASIDE + folder.name)
    # With save_on_each_node on a shared folder, another node may be doing the same.
    with contextlib.suppress(FileNotFoundError):
        if _is_whole_checkpoint(folder):
            shutil.rmtree(aside, ignore_errors=True)
            folder.rename(aside)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / STATE).unlink(missing_ok=True)
    torch.save(record, folder / RECORD)


def end_save(folder: Path) -> None:
    """Keeps any files that the script had added to the checkpoint that was replaced."""
    aside = folder.with_name(_ASIDE + folder.name)
    with contextlib.suppress(FileNotFoundError):
        for path in list(aside.iterdir()):
            if not path.name.startswith("rng_state") and not (folder / path.name).exists():
                path.rename(folder / path.name)
    shutil.rmtree(aside, ignore_errors=True)
