"""State on disk: one file, which names a folder of shards if part of the state is sharded."""

from __future__ import annotations

import contextlib
import glob
import math
import os
import shutil
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import torch

from muster.torch._checkpoints import safe_load
from muster.torch._checkpoints.safe_load import Loader

SHARD_INDEX = ".metadata"
FOLDERS_KEPT = 3


def _partial(path: Path, mark: uuid.UUID) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{mark.hex}")


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Whenever this is killed, `path` holds a whole file: the old one or the new."""
    # A name of its own, since an earlier rank 0 that was cut off may still be writing.
    partial = _partial(path, uuid.uuid4())
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        abandoned.unlink(missing_ok=True)
    try:
        with partial.open("wb") as file:
            yield file
            _sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, contents: object) -> None:
    with replacing(path) as file:
        safe_load.save(contents, file)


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
            safe_load.save(contents, file)
            _sync(file)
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
        raise ValueError(f"{path} is damaged, or is not a checkpoint; restore it, or name another")
    contents = loader.load(path, path, map_location=place, mmap=mmap)
    if not isinstance(contents, dict) or "commits" not in contents:
        raise ValueError(f"{path} was not written by muster.torch.State; name another checkpoint")
    return contents


def commits_in(path: Path, loader: Loader) -> int:
    return read(path, torch.device("cpu"), loader, mmap=True)["commits"] if path.exists() else 0


def shard_folder(path: Path, name: str) -> Path:
    return path.with_name(f"{path.name}.shards") / name


def commits_of(folder: Path) -> int:
    return int(folder.name.partition("-")[0])


def _shard_folders(path: Path) -> list[Path]:
    found = shard_folder(path, "").glob("*-*")
    return sorted((f for f in found if f.name.partition("-")[0].isdigit()), key=commits_of)


def is_whole(folder: Path) -> bool:
    return (folder / SHARD_INDEX).exists()


def _whole_shard_folders(path: Path) -> list[Path]:
    return list(filter(is_whole, _shard_folders(path)))


def newest_shards(path: Path, up_to: float = math.inf) -> int:
    """The commit that they are from, or 0. It opens no file."""
    return max((n for n in map(commits_of, _whole_shard_folders(path)) if n <= up_to), default=0)


def has_later(path: Path, commits: int, loader: Loader) -> bool:
    """Whether a sharded checkpoint is from after that commit."""
    return newest_shards(path) > commits and commits_in(path, loader) > commits


def remove_old_shards(path: Path, commits: int) -> None:
    """Not later ones, in case this rank has been cut off and the job has gone on without it."""
    earlier = [folder for folder in _whole_shard_folders(path) if commits_of(folder) < commits]
    for folder in _shard_folders(path):
        if commits_of(folder) < commits and folder not in earlier[1 - FOLDERS_KEPT :]:
            shutil.rmtree(folder, ignore_errors=True)
