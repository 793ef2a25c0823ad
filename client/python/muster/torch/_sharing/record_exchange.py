"""Keeps the ranks' records in step through one generation, and carries their votes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from muster.torch import _contents
from muster.torch._commits.own import OwnState, listed
from muster.torch._commits.records import CHECKSUM, Changes, Record, differing
from muster.torch._commits.weights import Sketch, differing_weights, sketch
from muster.torch._group import Group
from muster.torch._sharing.exchange import Exchange

# Every rank gets all ranks' copies at each commit, so an item of which they are more has to ask.
UNMARKED_BYTES = 256 << 20
# Weights are compared at each commit whose number is a power of two, or a multiple of this prime,
# which no script's own period of averaging divides.
WEIGHTS_EVERY = 101


class Entries(NamedTuple):
    votes: list[Any]
    records: list[Record] | None
    """None if a rank gave none."""


class RecordExchange:
    def __init__(self, items: Mapping[str, Any], own: OwnState, group: Group | None) -> None:
        self._items, self._own = items, own
        self.exchange = Exchange(group)
        self._rank, size = (group.rank, group.size) if group else (0, 1)
        self._records: list[Record] = [{}] * size
        self._unmarked: set[str] = set()
        self._commits = 0
        self.compares_weights = False

    def _sketches(self) -> dict[str, Sketch]:
        number = self._commits + 1
        if not self.compares_weights or (number & (number - 1) and number % WEIGHTS_EVERY):
            return {}
        return {
            name: sketch(item)
            for name, item in self._items.items()
            if _contents.has_weights(item) and name not in self._own.merges
        }

    def enter(self, vote: object, gives_record: bool = True) -> Entries:
        """A collective. Once it has ended in any rank, that rank has the records of all."""
        while True:
            old, changes = self._records[self._rank], None
            if gives_record:
                changes = Changes.between(old, self._own.capture(self._unmarked))
            entries = self.exchange((vote, changes, self._sketches() if gives_record else {}))
            votes, all_changes, sketches = map(list, zip(*entries))
            if any(each is None for each in all_changes):
                return Entries(votes, None)
            self._records = [each.applied_to(r) for each, r in zip(all_changes, self._records)]
            names = differing(self._records, CHECKSUM)
            if refused := differing_weights(sketches) | set(filter(self._is_large, names)):
                raise ValueError(
                    f"{listed(list(refused))} differs between ranks, and a replacement would get "
                    "another rank's; keep it the same in all, as DDP does, or if each is to have "
                    "its own, wrap it in muster.torch.PerRank"
                )
            carried, self._unmarked = self._unmarked, names
            if names <= carried:
                self._commits += self.compares_weights
                return Entries(votes, self._records)

    def _is_large(self, name: str) -> bool:
        return bool(sum(r.get((CHECKSUM, name), (0, 0))[1] for r in self._records) > UNMARKED_BYTES)
