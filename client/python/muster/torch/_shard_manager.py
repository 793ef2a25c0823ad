"""Decides when sharded state goes to memory and to the disk, and where it comes back from."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from muster import _cache
from muster._watch import pause_watch
from muster.torch._checkpoints import files
from muster.torch._checkpoints.saver import DISK_TIMEOUT, Saver
from muster.torch._commits.last_commit import LastCommit
from muster.torch._commits.snapshot import weights_of
from muster.torch._group import Group, has_notice
from muster.torch._memory.state_memory import StateMemory
from muster.torch._memory.stored import Stored, UnreadableError
from muster.torch._sharing.record_exchange import RecordExchange


class Reenter(BaseException):
    """Unwinds the elastic function in all ranks, to go on from an older commit."""


class ShardManager:
    """Every call is a collective."""

    def __init__(
        self,
        last: LastCommit,
        saver: Saver,
        memory: StateMemory,
        group: Group,
        record_exchange: RecordExchange,
    ) -> None:
        self._last, self._saver, self._memory = last, saver, memory
        self._group, self._record_exchange = group, record_exchange

    def _in_memory(self) -> tuple[Stored, int] | None:
        """The commit that the rest of the state has come from, and that of the disk's shards."""
        found, cache = self._memory.recovery.found, _cache.connect()
        # Any later ones are left over from another run.
        own = found and (found.commit, files.newest_shards(self._saver.path, self._last.count))
        facts = next(filter(None, self._record_exchange.exchange(own)), None)
        return (Stored(cache, facts[0]), facts[1]) if cache and facts else None

    def attach(
        self, model: torch.nn.Module, optimizers: Sequence[Optimizer], others: Mapping[str, Any]
    ) -> None:
        from muster.torch._shards.objects import Objects
        from muster.torch._shards.sharded import Sharded

        last, saver = self._last, self._saver
        objects = Objects(model, optimizers, others, saver.loader)
        saver.attach(shards := Sharded(objects, last, self._group))
        if not last.shard_name:
            return
        with pause_watch(DISK_TIMEOUT):
            if in_memory := self._in_memory():
                stored, on_disk = in_memory
                try:
                    shards.load_from_memory(stored, self._record_exchange)
                except UnreadableError as error:
                    self._memory.recovery.pass_over(stored, error)
                    raise Reenter from None
                self._memory.note_resumed(stored)
                saver.note_behind(on_disk)
            else:
                shards.load_from_disk(saver.folder(last.shard_name))
        # Building the model has drawn from them.
        last.own.restore_streams(last.record)

    def commit(self, is_due: bool, is_any_writing: bool, is_leaving: bool) -> bool:
        """`is_due` is for memory. Returns whether the ranks must wait for the disk to have it."""
        saver, memory, group = self._saver, self._memory, self._group
        assert saver.shards
        if not is_any_writing:
            saver.confirm(group)
        is_for_disk = saver.is_due and not (is_any_writing or is_leaving)
        if is_due or is_leaving or is_for_disk:
            began, objects = time.thread_time(), saver.shards.objects
            part, name = saver.shards.capture(self._record_exchange)
            weights = weights_of([objects.model, *objects.optimizers])
            memory.write(part, weights, time.thread_time() - began)
            if is_for_disk:
                saver.begin_writing(part, name, memory.written(group), group)
        if not is_leaving:
            return False
        # With a notice, every host may be about to go. Growth needs only that copies get through.
        own = bool(memory.settle()) and not has_notice(), memory.are_copies_safe
        are_kept, are_safe = zip(*self._record_exchange.exchange(own))
        return not (all(are_kept) and any(are_safe))

    def save_unattached(self) -> bool:
        """For a function that returns before state.shard(). Returns whether memory had shards."""
        if in_memory := self._in_memory():
            self._saver.save_stored(in_memory[0], self._group)
        return bool(in_memory)
