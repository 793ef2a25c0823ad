"""State on disk: one file, which names a folder of shards if part of the state is sharded."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


def write(path: Path, contents: object) -> None:
    """Whenever this is killed, `path` holds a whole checkpoint: the old one or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        abandoned.unlink(missing_ok=True)
    # A name of its own, since an earlier rank 0 that was cut off may still be writing.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, device: torch.device) -> dict[str, Any]:
    def place(storage: Any, location: str) -> Any:
        is_for_gpu = location.startswith("cuda") and device.type == "cuda"
        return storage.cuda(device.index) if is_for_gpu else storage

    contents = torch.load(path, map_location=place, weights_only=False)
    if not isinstance(contents, dict) or "commits" not in contents:
        raise ValueError(f"{path} was not written by muster.torch.State; name another checkpoint")
    return contents


def shard_folder(path: Path, name: str) -> Path:
    return path.with_name(f"{path.name}.shards") / name


def remove_shards_before(kept: Path, commits: int) -> None:
    """Not later ones, in case this rank has been cut off and the job has gone on without it."""
    for folder in kept.parent.glob("*-*"):
        made_at = folder.name.partition("-")[0]
        if made_at.isdigit() and int(made_at) < commits:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _ordinary_errors() -> Iterator[None]:
    """torch.distributed.checkpoint wraps errors in one that is not an Exception."""
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        yield
    except CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from error


@dataclass
class Shards:
    """Objects of which each rank holds a part. All ranks save or load them together."""

    model: torch.nn.Module
    optimizers: list[torch.optim.Optimizer]
    others: Mapping[str, Any]

    def _state_dict(self) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict import get_state_dict

        model, optimizers = get_state_dict(self.model, self.optimizers)
        others = {name: item.state_dict() for name, item in self.others.items()}
        return {"model": model, "optimizer": optimizers, "others": others}

    def save(self, folder: Path) -> None:
        from torch.distributed.checkpoint.state_dict_saver import save

        with _ordinary_errors():
            save(self._state_dict(), checkpoint_id=folder)

    def load(self, folder: Path) -> None:
        from torch.distributed.checkpoint.state_dict import StateDictOptions, set_state_dict
        from torch.distributed.checkpoint.state_dict_loader import load

        state = self._state_dict()
        with _ordinary_errors():
            load(state, checkpoint_id=folder)
        set_state_dict(
            self.model,
            self.optimizers,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            # Loading has checked the keys. This would refuse a parameter that needs no state.
            options=StateDictOptions(strict=False),
        )
        for name, item in self.others.items():
            item.load_state_dict(state["others"][name])
