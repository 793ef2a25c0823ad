"""One generation's commits to memory: which are made, which are copied, and which are kept."""

from __future__ import annotations

import contextlib
import errno
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import ClassVar, NamedTuple

import torch

from muster._agent import warn
from muster._cache import Cache, Copy, Shard
from muster.torch._memory.gpu_copy import GpuCopy, note_use
from muster.torch._memory.layout import UnsupportedTensorError, lay_out
from muster.torch._memory.pace import COMMIT_BUDGET, CopyPace, Pace
from muster.torch._packing import pack
from muster.torch._threads import in_background

# The first use of a buffer takes many times as long. So many are not held against the budget.
_USUAL_BUFFERS = 6
_FAILED = Copy(is_safe=False, seconds=0)


class Status(NamedTuple):
    """What each rank tells the others before a commit."""

    finished: int
    copy: Copy | None
    can_commit: bool
    can_copy: bool
    problem: str | None
    number: int


class Series:
    """Every rank calls agree() at the same points, and write() after the same ones."""

    _number: ClassVar[int] = 0
    """Of the process's last commit, since the agent drops only those with a lower one."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._pace, self._copy_pace = Pace(COMMIT_BUDGET), CopyPace()
        offer = cache.find()
        self.follows_others = offer.is_stale
        """An earlier call or program has made commits in this generation."""
        if offer.is_stale and not Series._number:
            # The clock is ahead of an earlier program's count.
            Series._number = int(time.monotonic() * 1000) % (1 << 31)
        offered = [commit.id for commit in offer.commits] or [0]
        self._whole, self._safe = offered[0], offered[-1]
        self._finished = self._size = 0
        self._copying: int | None = None
        """The commit that is being copied, or 0 if this rank has no shard of it."""
        self._copy: Copy | None = _FAILED
        """None while this rank's is under way."""
        self._buffers: set[int] = set()
        self._pending: tuple[GpuCopy, Future[None], float | None] | None = None
        self._can_overlap = True
        self._own_problem: str | None = None
        self._wants_copy = False
        self.is_due = False
        self.problem: str | None = None
        """Why this generation makes no more commits to memory."""
        self.are_copies_safe: bool | None = None

    def go_on_from(self, commit: int) -> None:
        self._whole = commit

    def settle(self) -> int:
        """Waits for the GPU. Returns the last write's commit, or 0 if that came to nothing."""
        if self._pending:
            (copy, outcome, seconds), self._pending = self._pending, None
            try:
                outcome.result()
            finally:
                stall = copy.end()
            if seconds is not None:
                self._pace.note(seconds + stall)
        return self._finished

    def status(self) -> Status:
        finished = self.settle()
        self._copy_pace.note_step(was_copying=self._copying is not None)
        if not self._copy:
            self._copy = self._cache.wait(self._copying, 0) if self._copying else _FAILED
            if self._copy:
                self._copy_pace.note_copy(self._copy.seconds, self._size)
        wishes = self._pace.is_affordable(), self._copy_pace.is_affordable()
        return Status(finished, self._copy, *wishes, self._own_problem, self._number)

    def agree(self, statuses: Sequence[Status]) -> None:
        Series._number = max(each.number for each in statuses) + 1
        if len(finished := {each.finished for each in statuses}) == 1:
            self._whole = finished.pop() or self._whole
        copies = [each.copy for each in statuses if each.copy]
        if self._copying is not None and len(copies) == len(statuses):
            self.are_copies_safe = all(copy.is_safe for copy in copies)
            if self.are_copies_safe:
                self._safe = self._copying
            self._copying = None
        self._wants_copy = self._copying is None and all(each.can_copy for each in statuses)
        self.problem = next((each.problem for each in statuses if each.problem), None)
        self.is_due = not self.problem and all(each.can_commit for each in statuses)

    def discard(self) -> None:
        """Begins a commit that keeps no other, and is never finished."""
        self.settle()
        Series._number += 1
        with contextlib.suppress(OSError):
            note_use(self._cache.begin(self._number, 0, 1))

    def _begin(self, step: int, size: int) -> Shard:
        keep = [self._whole, self._safe, self._copying or 0]
        try:
            return self._cache.begin(self._number, step, size, keep)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        # There may be room for two.
        return self._cache.begin(self._number, step, size, [self._whole])

    def write(
        self, step: int, part: object, weights: Iterable[torch.Tensor] = (), spent: float = 0
    ) -> None:
        """`weights` change only in an optimizer's step. Making `part` has `spent` some seconds."""
        self._finished = 0
        if self.problem:
            return
        # Of this thread, since waiting for a core or for a peer is not the commit's doing.
        began = time.thread_time() - spent
        packed = pack(part)
        if is_copied := self._wants_copy:
            self._copying, self._copy = 0, None
        try:
            index, places, size = lay_out(packed)
            shard = self._begin(step, size)
        except (UnsupportedTensorError, OSError) as error:
            if getattr(error, "errno", 0) not in (errno.EAGAIN, errno.ECONNABORTED):
                self._own_problem = getattr(error, "strerror", str(error))
            return
        note_use(shard)
        self._size = size
        shard.data[: len(index)] = index
        pairs = [(place.view(shard.data), each) for place, each in zip(places, packed.tensors)]
        for target, source in pairs:
            if not source.is_cuda:
                target.copy_(source)
        on_gpu = [pair for pair in pairs if pair[1].is_cuda]
        copy = (
            GpuCopy(shard, on_gpu, list(weights) if self._can_overlap else ()) if on_gpu else None
        )
        is_first_use = shard.buffer not in self._buffers and len(self._buffers) < _USUAL_BUFFERS
        seconds = None if is_first_use else time.thread_time() - began
        self._buffers.add(shard.buffer)
        if copy:
            finishing = in_background("muster-commit", lambda: self._finish(shard, is_copied, copy))
            self._pending = copy, finishing, seconds
        else:
            self._finish(shard, is_copied, None)
            if seconds is not None:
                self._pace.note(seconds)

    def _finish(self, shard: Shard, is_copied: bool, copy: GpuCopy | None) -> None:
        if copy and not copy.wait():
            self._can_overlap = False
            warn(
                "weights change outside an optimizer's step, so one commit is left out of memory, "
                "and the GPU will wait for the later ones"
            )
            return
        self._cache.finish(shard, is_copied)
        self._finished = shard.commit
        if is_copied:
            self._copying = shard.commit
