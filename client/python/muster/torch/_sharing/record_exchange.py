"""Keeps the ranks' records in step through one generation, and carries their votes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from muster._agent import warn
from muster.torch._commits.fingerprint import sampled_checksum
from muster.torch._commits.own import OwnState
from muster.torch._commits.records import CHECKSUM, Changes, Record, differing
from muster.torch._group import Group
from muster.torch._sharing.exchange import Exchange

# Every rank gets all ranks' copies at each commit, so an item of which they are more has to ask.
UNMARKED_BYTES = 256 << 20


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
        self._too_large: set[str] = set()
        self.compares_weights = False
        """At the next entry."""

    def _capture(self) -> Record:
        record = self._own.capture(self._unmarked)
        for name, item in self._items.items() if self.compares_weights else ():
            if isinstance(item, torch.nn.Module) and name not in self._own.merges:
                record[CHECKSUM, name] = sampled_checksum(item.parameters()), UNMARKED_BYTES + 1
        return record

    def enter(self, vote: object, gives_record: bool = True) -> Entries:
        """A collective. Once it has ended in any rank, that rank has the records of all."""
        while True:
            old = self._records[self._rank]
            changes = Changes.between(old, self._capture()) if gives_record else None
            entries = self.exchange((vote, changes))
            votes = [each for each, _ in entries]
            if any(each is None for _, each in entries):
                return Entries(votes, None)
            self._records = [
                each.applied_to(record) for (_, each), record in zip(entries, self._records) if each
            ]
            carried, self._unmarked = self._unmarked, self._small_and_differing()
            if self._unmarked <= carried:
                self.compares_weights = False
                return Entries(votes, self._records)

    def _small_and_differing(self) -> set[str]:
        names = differing(self._records, CHECKSUM)
        for name in names - self._too_large:
            if sum(r.get((CHECKSUM, name), (0, 0))[1] for r in self._records) > UNMARKED_BYTES:
                self._too_large.add(name)
                if self._rank == 0:
                    warn(
                        f"state.{name} differs between ranks, and a replacement would get another "
                        "rank's; if each is to have its own, wrap it in muster.torch.PerRank"
                    )
        return names - self._too_large
