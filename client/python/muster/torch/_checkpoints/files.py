"""State on disk: one file, which names a folder of shards if part of the state is sharded."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch

from muster.torch._checkpoints import safe_load
from muster.torch._checkpoints.safe_load import Loader


def _partial(path: Path, mark: uuid.UUID) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{mark.hex}")


def _fill(file: IO[bytes], contents: object) -> None:
    safe_load.save(contents, file)
    file.flush()
    os.fsync(file.fileno())


def write(path: Path, contents: object) -> None:
    """Whenever this is killed, `path` holds a whole checkpoint: the old one or the new."""
    # A name of its own, since an earlier rank 0 that was cut off may still be writing.
    partial = _partial(path, uuid.uuid4())
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        abandoned.unlink(missing_ok=True)
    try:
        with partial.open("wb") as file:
            _fill(file, contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_once(path: Path, contents: object, occasion: str, is_wanted: Callable[[], bool]) -> bool:
    """Of the ranks that call this for one occasion, the first writes and the rest wait for it.

    They need no process group. Returns whether this one has written.
    """
    partial = _partial(path, uuid.uuid5(uuid.NAMESPACE_OID, occasion))
    try:
        file = partial.open("xb")
    except FileExistsError:
        while partial.exists():
            time.sleep(0.02)
        return False
    try:
        with file:
            if not is_wanted():
                return False
            _fill(file, contents)
        # It is gone if a newer checkpoint has been begun meanwhile.
        if is_written := is_wanted() and partial.exists():
            partial.replace(path)
        return is_written
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, device: torch.device, loader: Loader, mmap: bool = False) -> dict[str, Any]:
    def place(storage: Any, location: str) -> Any:
        is_for_gpu = location.startswith("cuda") and device.type == "cuda"
        return storage.cuda(device.index) if is_for_gpu else storage

    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is damaged or no checkpoint; restore it, or name another")
    contents = loader.load(path, path, map_location=place, mmap=mmap)
    if not isinstance(contents, dict) or "commits" not in contents:
        raise ValueError(f"{path} was not written by muster.torch.State; name another checkpoint")
    return contents


def commits_in(path: Path, loader: Loader) -> int:
    return read(path, torch.device("cpu"), loader, mmap=True)["commits"] if path.exists() else 0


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

    def pickled_parts(self) -> dict[str, Any]:
        """What is saved as pickles, since it may hold more than tensors."""
        groups = [{**group, "params": None} for o in self.optimizers for group in o.param_groups]
        others = {f"the sharded {name}": item.state_dict() for name, item in self.others.items()}
        return {"the sharded optimizer": groups, **others}

    def save(self, folder: Path) -> None:
        from torch.distributed.checkpoint.state_dict_saver import save

        with _ordinary_errors():
            save(self._state_dict(), checkpoint_id=folder)

    def load(self, folder: Path, loader: Loader) -> None:
        from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
        from torch.distributed.checkpoint.state_dict import StateDictOptions, set_state_dict
        from torch.distributed.checkpoint.state_dict_loader import load

        class Planner(DefaultLoadPlanner):
            def load_bytes(self, read_item: Any, value: Any) -> None:
                """PyTorch's own would take any pickle."""
                loader.load(value, f"{read_item.dest_index.fqn} in {folder}", map_location="cpu")
                value.seek(0)
                super().load_bytes(read_item, value)

        loader.check_shard_index(folder / ".metadata")
        state = self._state_dict()
        with _ordinary_errors():
            load(state, checkpoint_id=folder, planner=Planner())
        # Older versions of PyTorch want an entry even for a parameter that needs no state.
        for group in state["optimizer"].get("param_groups", ()):
            for name in group["params"]:
                state["optimizer"]["state"].setdefault(name, {})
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
