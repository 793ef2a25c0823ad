"""Puts a State's commits in the agent's memory. Outside muster it does nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from muster import _cache
from muster._agent import warn
from muster.torch._commits.last_commit import LastCommit
from muster.torch._group import Group
from muster.torch._memory.recovery import Recovery
from muster.torch._memory.series import Series, Status
from muster.torch._memory.stored import Part, Stored


class StateMemory:
    def __init__(self, last: LastCommit, checkpoint: Path | None) -> None:
        self._last, self._checkpoint = last, checkpoint
        self.series: Series | None = None
        self.recovery = Recovery(last, None)
        self.are_copies_safe = False
        """As this process last saw, in whichever generation."""
        self._problem: str | None = None
        self._has_written = self._follows_others = False

    def begin(self, call: int) -> None:
        """A generation. `call` counts the process's calls of elastic functions."""
        self.series = Series(cache) if (cache := _cache.connect()) else None
        # A shell's loop may run one command line several times, and starts again with the first.
        self._follows_others |= bool(self.series and self.series.follows_others)
        name = str(self._checkpoint) if self._checkpoint else (*sys.argv, self._follows_others)
        self.recovery = Recovery(self._last, (call, name))

    def end(self) -> None:
        """The function has returned in all ranks.

        A script that starts again may leave this call out, and the next would take its commits.
        """
        if self.series and (self._has_written or self.recovery.found):
            self.series.discard()
        self._has_written = False

    def note_resumed(self, stored: Stored) -> None:
        """Once the shards are back."""
        if self.series:
            self.series.go_on_from(stored.commit.id)
        if self.recovery.found:
            self.recovery.announce(f"resuming from commit {self._last.count} in memory")

    def settle(self) -> int:
        return self.series.settle() if self.series else 0

    def status(self) -> Status | None:
        return self.series.status() if self.series else None

    def agree(self, statuses: Sequence[Status | None], group: Group) -> bool:
        """Returns whether this commit is to go to memory."""
        if not (series := self.series):
            return False
        series.agree([each for each in statuses if each])
        if series.are_copies_safe is not None:
            self.are_copies_safe = series.are_copies_safe
        if series.problem and not self._problem and group.rank == 0:
            fallback = f"; the job falls back on {self._checkpoint}" if self._checkpoint else ""
            warn(f"no more commits go to memory, since {series.problem}{fallback}")
        self._problem = series.problem or self._problem
        return series.is_due

    def write(self, part: Part, weights: Iterable[torch.Tensor], spent: float = 0) -> None:
        if self.series:
            self._has_written = True
            part = part._replace(owner=self.recovery.owner, commits=self._last.count)
            self.series.write(self._last.step, part, weights, spent)

    def write_shared(self, group: Group) -> None:
        """Rank 0's snapshot, since one rank's state is whole even where the ranks' differ."""
        last = self._last
        if group.rank > 0:
            self.write(Part(), ())
            return
        skeleton, tensors, _ = last.snapshot.packed()
        self.write(Part(rest=(skeleton, tensors, last.table)), tensors)

    def written(self, group: Group) -> Stored | None:
        """The commit of the last write, if this rank's part has got there."""
        cache, commit = _cache.connect(), self.settle()
        if not (cache and commit):
            return None
        return Stored(cache, _cache.Commit(commit, self._last.step, group.size, is_suspect=False))
