"""Decides which copy of the state a generation starts from: a survivor's, or the checkpoint."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.distributed as dist

from muster._agent import warn
from muster._watch import pause_watch
from muster.torch import _checkpoint, _contents, _transfer
from muster.torch._checkpoint import Shards
from muster.torch._group import Group, device
from muster.torch._locals import Locals
from muster.torch._packing import pack, unpack
from muster.torch._snapshot import Snapshot

# What a rank has to offer, short of a commit.
SPOILT, INITIAL = -2, -1
DISK_PATIENCE = 3600


class StateLostError(RuntimeError):
    """There is no whole state to go on from."""


class Keeper:
    def __init__(
        self, items: dict[str, Any], checkpoint: Path | None, checkpoint_every: int, copy: bool
    ) -> None:
        self.items = items
        self.checkpoint, self.checkpoint_every = checkpoint, checkpoint_every
        self.snapshot = Snapshot(copy)
        self.commits = 0
        self.has_synced = False
        self.shards: Shards | None = None
        self._shard_name: str | None = None
        self._saved_commits: int | None = None
        self._offer = INITIAL

    def _read(self) -> dict[str, Any]:
        return {**_contents.read(self.items), "commits": self.commits, "shards": self._shard_name}

    def _write(self, contents: dict[str, Any]) -> None:
        _contents.write(self.items, contents)
        self.commits, self._shard_name = contents["commits"], contents["shards"]

    def _capture(self) -> None:
        self.snapshot.take(self._read(), self.items.values())

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Around all generations of a call, so that state that cannot be kept is refused at once.

        A commit before the first generation is no progress: a new process would have it too.
        """
        self.shards = None
        self._capture()
        if not self.has_synced:
            self._offer = INITIAL
        yield

    def commit(self) -> None:
        if self._shard_name and not self.shards:
            raise RuntimeError("the checkpoint has shards; call state.shard() before committing")
        self.commits += 1
        if not self.shards:
            self._capture()
            self._offer = self.commits
        if self.commits % self.checkpoint_every == 0:
            self.save_if_new()

    def roll_back(self) -> None:
        self._write(self.snapshot.contents())
        # Loading counts as a change to weights that were not copied.
        if not self.snapshot.copies_weights:
            self._capture()

    def leave(self, is_at_commit: bool) -> None:
        """Returns to the last commit, if this rank still can, once its generation has ended."""
        was_sharded, self.shards = self.shards is not None, None
        if self._offer == SPOILT:
            return
        if not self.snapshot.is_intact():
            self._offer = SPOILT
            warn(
                f"this rank's weights changed after commit {self.commits}, which has no copy of "
                "them, so its state is void; with copy=False, commit right after optimizer.step()"
            )
        elif was_sharded or not is_at_commit:
            self.roll_back()
        _contents.drop_gradients(self.items)

    def sync(self, group: Group, call: int, variables: Locals) -> None:
        """`call` counts this process's calls of elastic functions."""
        # The highest offer wins, and then the lowest rank.
        bid = self._offer * group.size + group.size - 1 - group.rank
        best, latest, earliest = group.highest_of_each([bid, call, -call])
        if latest != -earliest:
            raise StateLostError(
                f"some ranks are in the script's elastic call {latest} and others in call "
                f"{-earliest}, so all must start again; a new process can only join the first "
                "call, so put every phase in one elastic function, and the phase in the State"
            )
        offer, rest = divmod(best, group.size)
        source = group.size - 1 - rest
        if group.rank == source:
            is_whole = offer >= 0 or self._start_afresh(group)
            if group.size > 1:
                header = is_whole, variables.for_peers()
                _transfer.send(group, header, self.snapshot.packed() if is_whole else pack(None))
        else:
            (is_whole, numbers), packed = _transfer.receive(group, source)
            variables.adopt(numbers)
            if is_whole:
                self._adopt(unpack(packed))
        if not is_whole:
            raise StateLostError(
                "every rank's weights changed after its last commit, and there is no checkpoint; "
                "commit right after optimizer.step(), or give State copy=True or a checkpoint"
            )
        self._offer, self.has_synced = self.commits, True
        # The rank that was to write the last checkpoint may have died at it.
        self._saved_commits = None

    def _adopt(self, contents: dict[str, Any]) -> None:
        self._offer = SPOILT
        self._write(contents)
        self._capture()
        self._offer = self.commits

    def _start_afresh(self, group: Group) -> bool:
        """Returns whether there is anything to start from."""
        lost = "NO SURVIVING RANK HOLDS THE TRAINING STATE; " if group.generation > 0 else ""
        if self.checkpoint and self.checkpoint.exists():
            with pause_watch(DISK_PATIENCE):
                contents = _checkpoint.read(self.checkpoint, device())
                contents["values"] = {**_contents.read(self.items)["values"], **contents["values"]}
                self._adopt(contents)
            why = "the state is sharded; " if self._shard_name else lost
            warn(f"{why}resuming from commit {self.commits} in {self.checkpoint}")
            return True
        if self._offer == SPOILT:
            return False
        if lost and self.checkpoint:
            warn(f"{lost}starting from the beginning, since {self.checkpoint} does not exist")
        elif lost:
            warn(f"{lost}starting from the beginning; give State a checkpoint to avoid that")
        return True

    def attach(self, shards: Shards) -> None:
        assert self.checkpoint
        # The rest of the state is only of use together with the shards of the same commit.
        self.shards, self._offer = shards, INITIAL
        if self._shard_name:
            with pause_watch(DISK_PATIENCE):
                shards.load(_checkpoint.shard_folder(self.checkpoint, self._shard_name))
        self._saved_commits = self.commits

    def save_if_new(self) -> None:
        if self.checkpoint and self._saved_commits != self.commits:
            self.save()

    def save(self) -> None:
        assert self.checkpoint
        group = Group.current
        if self.shards and group:
            with pause_watch(DISK_PATIENCE):
                self._save_sharded(self.checkpoint, self.shards, group)
        elif (not group or group.rank == 0) and self.snapshot.is_intact():
            with pause_watch(DISK_PATIENCE):
                _checkpoint.write(self.checkpoint, unpack(self.snapshot.packed()))
        self._saved_commits = self.commits

    def _save_sharded(self, path: Path, shards: Shards, group: Group) -> None:
        # Always a new folder, so that the one that the checkpoint names stays whole.
        serial = group.highest(uuid.uuid4().int >> 96)
        name = f"{self.commits}-{serial:08x}"
        folder = _checkpoint.shard_folder(path, name)
        shards.save(folder)
        group.confirm_results()
        self._shard_name = name
        if group.rank == 0:
            _checkpoint.write(path, self._read())
            _checkpoint.remove_shards_before(folder, self.commits)
        dist.barrier(group.control)
