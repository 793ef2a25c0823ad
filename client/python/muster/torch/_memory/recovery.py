"""Finds the commit in memory that a State goes on from when no process holds one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from muster import _cache
from muster._agent import warn
from muster.torch._commits.last_commit import INITIAL, LastCommit
from muster.torch._memory.stored import Part, Stored, UnreadableError, rest_of

AFRESH = "starting from the beginning"
SUSPECT = "the job failed at once when it resumed from memory"
SURPASSED = "that is newer than what memory has"
FOREIGN = "the commit in memory is of another program or other arguments"


def unreadable(stored: Stored, error: UnreadableError) -> str:
    return f"step {stored.commit.step} in memory cannot be read: {error}"


def announce(text: str, commit: int, step: int, why: str) -> None:
    """Tells the user and the coordinator what the job goes on from, and why from nothing newer."""
    warn(f"{text}, since {why}" if why else text)
    is_reset = os.environ.get("MUSTER_GENERATION", "0") != "0"
    # The commits of a later program or call must stay on offer.
    if is_reset and (commit or FOREIGN not in why) and (cache := _cache.connect()):
        with contextlib.suppress(OSError):
            cache.resumed(commit, step, why)


class Recovery:
    """For one generation. One rank searches, and sends the others what it has found."""

    def __init__(self, last: LastCommit, owner: object) -> None:
        self._last, self.owner = last, owner
        self.found: Stored | None = None
        self.why_not = ""
        """What was wrong with the commits that were passed over."""
        self._unreadable: set[int] = set()

    def pass_over(self, stored: Stored, error: UnreadableError) -> None:
        self._unreadable.add(stored.commit.id)
        self.found, self.why_not = None, unreadable(stored, error)

    def restore(self, is_checkpoint_later: Callable[[Part], bool] | None) -> bool:
        """All but the shards. Returns whether it did. The argument is None with no checkpoint."""
        if not (cache := _cache.connect()):
            return False
        offer = cache.find()
        self.why_not = self.why_not or offer.reason
        for stored in (Stored(cache, c) for c in offer.commits if c.id not in self._unreadable):
            try:
                part = stored.part(0)
                if part.owner != self.owner:
                    self.why_not = FOREIGN
                elif is_checkpoint_later and stored.commit.is_suspect:
                    self.why_not = SUSPECT
                elif is_checkpoint_later and is_checkpoint_later(part):
                    self.why_not = self.why_not or SURPASSED
                else:
                    self._adopt(stored, part)
                    return True
            except UnreadableError as error:
                self.pass_over(stored, error)
        return False

    def _adopt(self, stored: Stored, part: Part) -> None:
        last, (_, places, table) = self._last, part.rest
        with stored.open(0, [place.span() for place in places]) as buffer, last.changing():
            last.snapshot.give_up()
            last.adopt(rest_of(part, buffer), table, INITIAL)
        self.found = stored

    def announce(self, text: str) -> None:
        """In the rank that has searched, once all of the state is back."""
        step = self._last.step if self._last.count else -1
        announce(text, self.found.commit.id if self.found else 0, step, self.why_not)
