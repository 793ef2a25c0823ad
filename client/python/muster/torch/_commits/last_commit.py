"""A State's last commit: a snapshot of what is shared, and every rank's record of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from muster._agent import warn
from muster.torch import _contents
from muster.torch._commits.gradients import Gradients
from muster.torch._commits.own import OwnState
from muster.torch._commits.records import Record, Table
from muster.torch._commits.snapshot import Snapshot
from muster.torch._packing import Packed, pack, unpack

# What a rank has to offer, short of a commit.
INVALID, INITIAL = -2, -1


class LastCommit:
    def __init__(self, items: dict[str, Any], copy: bool) -> None:
        self.items = items
        self.own, self.gradients = OwnState(items), Gradients(items)
        self.snapshot = Snapshot(copy)
        self.count = 0
        """Of the calls of commit(), those that waited for a step included."""
        self.shard_name: str | None = None
        self.offer = INITIAL
        self.table: Table | None = None
        """A call of an elastic function has none until its ranks have met."""
        self.record: Record = {}
        self.index: int | None = None
        """Of the record in the table that this rank goes on from."""
        self.awaits_records = False
        self.earlier = 0
        """While the table is late, the commit that its other records are from."""

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        with self.snapshot.lock:
            yield
            self.snapshot.lock.notify_all()

    @property
    def step(self) -> int:
        """For people: the State's own, if it has one."""
        step = self.items.get("step")
        return step if isinstance(step, int) else self.count

    def is_whole(self) -> bool:
        return self.table is not None and self.snapshot.is_intact()

    def read(self, gradients: Mapping[int, torch.Tensor]) -> dict[str, Any]:
        """The shared state as it is now. The keys are part of the checkpoint's format."""
        return {
            **_contents.read(self.items, self.own.names()),
            "gradients": dict(gradients),
            "gradient_habits": sorted(self.gradients.watch.habits),
            "gradient_parts": self.gradients.watch.parts,
            "commits": self.count,
            "shards": self.shard_name,
        }

    def _write(self, packed: Packed) -> None:
        contents = unpack(packed)
        _contents.write(self.items, contents, self.own.names())
        self.gradients.restore(contents.get("gradients", {}))
        self.gradients.watch.habits.update(contents.get("gradient_habits", ()))
        self.gradients.watch.parts = contents.get("gradient_parts", (None, None))
        self.count, self.shard_name = contents["commits"], contents["shards"]

    def watch_restored_gradients(self) -> None:
        if self.gradients.unused():
            saved = unpack(self.snapshot.packed())["gradients"]
            self.gradients.begin_watch(saved, are_restored=True)

    def capture(self) -> None:
        self._take(pack(self.read(self.gradients.unused())))

    def _take(self, packed: Packed) -> None:
        with self.changing():
            self.snapshot.take(packed, self.items.values())

    def begin(self) -> None:
        self.table, self.record = None, self.own.begin()
        self.capture()

    def keep_alone(self, shared: Packed, is_late: bool) -> None:
        """Without a word from the other ranks, if there are any."""
        record = self.own.capture()
        with self.changing():
            self._take(shared)
            if self.table:
                self.table = self.table.with_record(self.index, record, is_late)
            else:
                self.table, self.index = Table([record]), 0
            self.awaits_records = self.table.is_late
            self.earlier = self.offer
            self.record, self.offer = record, self.count

    def keep(self, shared: Packed | None, records: list[Record], rank: int) -> None:
        """Without `shared`, the snapshot has been taken."""
        with self.changing():
            if shared:
                self._take(shared)
            self.table = (self.table or Table([])).followed_by(records)
            self.record, self.index, self.offer = records[rank], rank, self.count
            self.awaits_records = False

    def adopt(self, packed: Packed, table: Table | None, offer: int) -> None:
        """Takes a commit from elsewhere. Without a table, it is worth only its source's `offer`."""
        with self.changing():
            self.offer = INVALID
            self._write(packed)
            self.snapshot.adopt(packed)
            self.capture()
            self.table, self.offer = table, self.count if table else offer

    def roll_back(self, with_loaders: bool) -> None:
        with self.changing():
            self._write(self.snapshot.packed())
            self.own.restore(self.record, with_loaders)
            # Loading counts as a change to weights that were not copied.
            if not self.snapshot.copies_weights:
                self.capture()

    def return_to(self, is_there: bool) -> None:
        """If this rank still can. Loaders follow once there is a process group again."""
        with self.changing():
            self.awaits_records = False
        if self.offer == INVALID:
            return
        if not self.snapshot.is_intact():
            warn(
                f"this rank's weights changed after commit {self.count}, which has no copy of "
                "them, so its state is not valid; with copy=False, commit right after "
                "optimizer.step()"
            )
            with self.changing():
                self.offer = INVALID
        elif is_there:
            self.gradients.restore(unpack(self.snapshot.packed())["gradients"])
        else:
            self.roll_back(with_loaders=False)
