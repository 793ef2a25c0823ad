"""Takes a State through a call of an elastic function: its starts, commits and resets."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from muster._agent import connect, warn
from muster.torch import _internals, _sampler
from muster.torch._checkpoints.saver import Saver
from muster.torch._commits.fingerprint import folded_checksum
from muster.torch._commits.last_commit import INITIAL, INVALID, LastCommit
from muster.torch._commits.local_numbers import Locals
from muster.torch._commits.own import listed, this_process
from muster.torch._group import Group, Leave
from muster.torch._memory.series import Status
from muster.torch._memory.state_memory import StateMemory
from muster.torch._packing import Packed, pack
from muster.torch._recovery.accelerate import AccelerateReset
from muster.torch._shard_manager import Reenter, ShardManager
from muster.torch._sharing.record_exchange import RecordExchange
from muster.torch._sharing.sync import StateLostError, Sync

__all__ = ["StateLostError", "StateManager"]

_accelerate_reset = functools.cache(AccelerateReset)


class Vote(NamedTuple):
    is_leaving: bool
    is_stopping: bool
    awaits_step: bool
    gradients: tuple[int, ...]
    gradients_checksum: int
    memory: Status | None
    is_writing: bool


def _is_from_signal_handler(error: BaseException) -> bool:
    handlers = {
        getattr(signal.getsignal(each), "__code__", None) for each in signal.valid_signals()
    }
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


class StateManager:
    def __init__(self, last: LastCommit, saver: Saver | None) -> None:
        self.last, self.saver = last, saver
        self._memory = StateMemory(last, saver.path if saver else None)
        self.has_synced = False
        self._record_exchange = RecordExchange(last.items, last.own, None)
        self._awaits_step = self._is_first_commit = False
        self._rank: int | None = None

    @property
    def is_sharded(self) -> bool:
        return bool(self.saver and self.saver.shards)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Around all generations of a call, so that state that cannot be kept is refused at once.

        A commit before the first generation is no progress: a new process would have it too.
        """
        last, saver = self.last, self.saver
        if saver:
            saver.detach()
        last.begin()
        if not self.has_synced:
            last.offer = INITIAL
            if saver:
                saver.allow_own_classes()
        _accelerate_reset()
        if agent := connect():
            agent.keep_home_ranks()
            if last.own.fixed():
                agent.keep_size(int(os.environ["WORLD_SIZE"]))
        try:
            with saver.saving_at_stop() if saver else contextlib.nullcontext():
                yield
        finally:
            self._memory.settle()
            last.gradients.watch.end()
            self._record_exchange = RecordExchange(last.items, last.own, None)
            _sampler.resuming.clear()

    def run(self, function: Callable[[], Any], group: Group, call: int, variables: Locals) -> Any:
        """Through one generation. `call` counts this process's calls of elastic functions."""
        self._memory.begin(call)
        while True:
            self.sync(group, call, variables)
            with contextlib.suppress(Reenter), self._saving_at_exit(), variables.carried():
                return function()
            self.leave(is_at_commit=False)

    def sync(self, group: Group, call: int, variables: Locals) -> None:
        last = self.last
        self._record_exchange = RecordExchange(last.items, last.own, group)
        _accelerate_reset().follow(group)
        # A later call goes on from the script, and not from a commit.
        may_resume = last.table is not None or not self.has_synced
        recovery = self._memory.recovery
        Sync(last, self.saver, recovery, group, self._record_exchange).run(call, variables)
        self._warn_of_rank(group)
        self.has_synced, self._awaits_step, self._is_first_commit = True, False, True
        self._record_exchange.compares_weights = group.size > 1
        last.gradients.note_commit()
        last.gradients.watch.code = variables.code
        if may_resume and last.count:
            last.watch_restored_gradients()
        if self.saver:
            self.saver.note_start(group.generation)
        _sampler.resuming.clear()
        for item in last.items.values():
            if isinstance(item, _sampler.ElasticSampler) and item.position > 0:
                _sampler.resuming[item] = functools.partial(last.own.restore_streams, last.record)

    def _warn_of_rank(self, group: Group) -> None:
        home = this_process().home_rank
        if group.rank != (home if self._rank is None else self._rank):
            advice = "; what it opened or seeded by RANK stays as it was" * (group.rank != home)
            warn(f"this process began as rank {home}, and is now rank {group.rank}{advice}")
        self._rank = group.rank
        fixed = self.last.own.fixed()
        if fixed and not self.has_synced and group.rank == 0 and connect():
            warn(
                f"{listed(fixed)} cannot be redistributed, so the job keeps its size of "
                f"{group.size}; to let it resize, say how with "
                "muster.torch.PerRank(value, merge=...)"
            )

    def shards(self, group: Group) -> ShardManager:
        assert self.saver
        return ShardManager(self.last, self.saver, self._memory, group, self._record_exchange)

    def leave(self, is_at_commit: bool) -> None:
        """Returns to the last commit, if this rank still can, once its generation has ended."""
        self._record_exchange = RecordExchange(self.last.items, self.last.own, None)
        self._memory.settle()
        self.last.gradients.watch.end()
        was_sharded = bool(self.saver and self.saver.detach())
        if was_sharded:
            _internals.forget_saved_models()
            # FSDP's modules lie in cycles, and the next generation needs their memory.
            gc.collect()
        self.last.return_to(is_there=is_at_commit and not was_sharded)
        # It is worth nothing without its shards, which may no longer be where they were.
        if self.last.shard_name:
            with self.last.changing():
                self.last.offer = INVALID

    def commit(self, group: Group | None) -> list[Vote] | None:
        """Returns the ranks' votes, or None if the commit waits for an optimizer's step."""
        last, saver = self.last, self.saver
        if last.shard_name and not self.is_sharded:
            raise RuntimeError("the checkpoint has shards; call state.shard() before committing")
        _sampler.resuming.clear()
        self._memory.settle()
        if saver:
            saver.check_rest()
        last.count += 1
        last.gradients.watch.note_commit()
        votes: list[Vote] | None = []
        if group:
            votes = self._commit_together(group)
        else:
            last.keep_alone(self._shared(last.gradients.unused()), is_late=False)
        if saver and votes is not None:
            saver.note_commit()
        return votes

    def _commit_together(self, group: Group) -> list[Vote] | None:
        last, is_sharded = self.last, self.is_sharded
        # Without a copy the last commit is gone already; the optimizer's step made this check.
        if last.snapshot.copies_weights or is_sharded:
            group.confirm_results()
        unused = last.gradients.unused()
        # The vote fails on a broken group, so a step whose error the script caught is not kept.
        # But weights that were not copied and have changed have no earlier commit to go back to.
        can_go_back = is_sharded or last.snapshot.is_intact()
        awaits_step = can_go_back and last.gradients.awaits_step(unused)
        gives_all = not (awaits_step or is_sharded)
        if gives_all and self._is_first_commit:
            self._undo_seeding(group)
        # A loader that is a batch behind its peers would hang them at the end of the epoch.
        if keeps_first := not can_go_back and not (group.size > 1 and last.own.loaders()):
            last.keep_alone(self._shared(unused), is_late=True)
        to_keep = unused if gives_all else {}
        is_stopping = bool(self.saver and is_sharded and self.saver.stop.is_asked)
        # The next step shows whether the script goes on from such gradients.
        can_leave = not (to_keep and last.gradients.watch.has_seen_nothing())
        is_leaving = group.is_asked_to_leave() and can_leave
        vote = Vote(
            is_leaving,
            is_stopping,
            awaits_step,
            tuple(to_keep),
            folded_checksum(to_keep.values()),
            memory=None if awaits_step else self._memory.status(),
            is_writing=bool(self.saver and self.saver.is_writing()),
        )
        votes, records = self._record_exchange.enter(vote, gives_all)
        self._awaits_step = any(each.awaits_step for each in votes)
        if self._awaits_step:
            # So that the habit is known by the first commit that has gradients.
            if not is_sharded and last.gradients.watch.has_seen_nothing():
                last.gradients.begin_watch(unused, are_restored=False)
            return None
        last.gradients.note_commit()
        if not records:
            return votes
        if differ := len({(each.gradients, each.gradients_checksum) for each in votes}) > 1:
            unused = last.gradients.averaged(sorted({n for each in votes for n in each.gradients}))
            group.confirm_results()
        last.keep(self._shared(unused) if differ or not keeps_first else None, records, group.rank)
        last.gradients.begin_watch(unused, are_restored=False)
        return votes

    def _undo_seeding(self, group: Group) -> None:
        last, self._is_first_commit = self.last, False
        assert last.table
        if (names := last.own.undo_seeding(last.table, last.record)) and group.rank == 0:
            warn(
                f"the elastic function seeds {' and '.join(names)} again at each reset, so this "
                "step, and no later one, repeated an earlier step's random numbers; seed before "
                "you call that function"
            )

    def _shared(self, gradients: Mapping[int, torch.Tensor]) -> Packed:
        packed = pack(self.last.read(gradients))
        if self.saver:
            self.saver.check_shared(packed)
        return packed

    def act_on(self, votes: list[Vote], group: Group | None) -> None:
        """After a commit: saves, stops or leaves."""
        saver = self.saver
        is_leaving = any(vote.is_leaving for vote in votes)
        is_stopping = any(vote.is_stopping for vote in votes)
        must_save = is_leaving or is_stopping or bool(saver and saver.is_due)
        if group:
            is_due = self._memory.agree([vote.memory for vote in votes], group)
            if self.is_sharded:
                is_writing = any(vote.is_writing for vote in votes)
                must_save = self.shards(group).commit(is_due, is_writing, is_leaving) or is_stopping
            elif is_due or (is_leaving and not saver):
                self._memory.write_shared(group)
        if is_leaving:
            self._memory.settle()
        if saver and must_save:
            saver.save_if_new(self._record_exchange)
        if saver and is_stopping:
            saver.finish_stop()
        if group and is_leaving:
            if saver:
                # The first rank to leave would start the clock on rank 0's writing.
                group.highest(0)
            raise Leave(is_at_commit=True)

    def finish(self, group: Group) -> None:
        """Once the function has returned."""
        self._save_if_new(group)
        # No rank goes while a peer may yet need its state, or its side of a collective.
        group.highest(0)
        self._memory.end()

    def _save_if_new(self, group: Group) -> None:
        is_unattached = self.last.shard_name and not self.is_sharded
        if self.saver and not (is_unattached and self.shards(group).save_unattached()):
            self.saver.save_if_new(self._record_exchange)

    @contextlib.contextmanager
    def _saving_at_exit(self) -> Iterator[None]:
        """Around the function, since sys.exit(0) finishes a job just as a return does."""
        try:
            yield
        except SystemExit as ending:
            if self.saver and not ending.code:
                self.saver.save_at_exit(self._record_exchange, _is_from_signal_handler(ending))
            raise

    def save(self) -> None:
        assert self.saver
        # Shards are saved as they are now, and without their gradients.
        if self.is_sharded and self._awaits_step:
            self.saver.is_due = True
        else:
            self.saver.save(self._record_exchange)
