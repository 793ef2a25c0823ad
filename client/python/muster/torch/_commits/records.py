"""What each rank has of its own at a commit. Every rank holds the records of all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from muster.torch._group import device
from muster.torch._packing import decode, encode

# A record's keys are one of these, and a name. They are part of the checkpoint's format.
STREAM = "stream"  # A generator's state, encoded.
ORIGIN = "origin"  # A checksum of the state that the generator had above the elastic function.
FIRST = "first"  # A checksum of its state at the generation's first commit.
VALUE = "value"  # An item, encoded.
CHECKSUM = "checksum"  # Of an item that should be the same in all ranks, with its size.
OWNER = "owner", ""

Record = dict[tuple[str, str], Any]


class Owner(NamedTuple):
    process: str
    home_rank: int


def names_in(record: Record, kind: str) -> list[str]:
    return [name for each, name in record if each == kind]


def _convert(record: Record, convert: Callable[[Any], Any]) -> Record:
    kept = ((key, part) for key, part in record.items() if key[0] != CHECKSUM)
    return {key: convert(part) if key[0] in (STREAM, VALUE) else part for key, part in kept}


def differing(records: Sequence[Record], kind: str) -> set[str]:
    keys = {key for record in records for key in record if key[0] == kind}
    return {key[1] for key in keys if any(r.get(key) != records[0].get(key) for r in records)}


@dataclass(frozen=True)
class Table:
    records: Sequence[Record]
    """In the order of the ranks that made the commit."""
    is_shared: dict[str, bool] = field(default_factory=dict)
    """Whether a stream was equal in all ranks, when there last were several."""
    is_late: bool = False
    """The other ranks' records are from the commit before."""

    def followed_by(self, records: Sequence[Record]) -> Table:
        if len(records) == 1:
            return Table(records, self.is_shared)
        own = differing(records, STREAM)
        return Table(records, {name: name not in own for name in names_in(records[0], STREAM)})

    def with_record(self, index: int | None, record: Record, is_late: bool) -> Table:
        """For a commit that the other ranks have not confirmed."""
        records = [
            # A stream that is late would be used twice.
            {key: part for key, part in each.items() if key[0] != STREAM or not is_late}
            for each in self.records
        ]
        if index is not None:
            records[index] = record
        return Table(records, self.is_shared, is_late and len(records) > 1)

    def owner(self, index: int) -> Owner:
        return Owner(*self.records[index][OWNER])

    def assign(self, owners: Sequence[Owner]) -> list[int | None]:
        """Each rank's record: its own, or else its predecessor's, or else any that is left."""
        chosen: list[int | None] = [None] * len(owners)
        left = set(range(len(self.records)))
        for sign in (lambda o: o.process), (lambda o: o.home_rank), (lambda o: None):
            offered: dict[object, list[int]] = {}
            for index in sorted(left, reverse=True):
                offered.setdefault(sign(self.owner(index)), []).append(index)
            for rank, owner in enumerate(owners):
                if chosen[rank] is None and (matches := offered.get(sign(owner))):
                    left.remove(matches[-1])
                    chosen[rank] = matches.pop()
        return chosen

    def for_disk(self) -> dict[str, Any]:
        """With nothing encoded, so that loading checks all of it."""
        own = device()
        records = [_convert(record, lambda data: decode(data, own)) for record in self.records]
        return {"records": records, "is_shared": self.is_shared, "is_late": self.is_late}

    @staticmethod
    def from_disk(saved: dict[str, Any]) -> Table:
        records = [_convert(record, encode) for record in saved["records"]]
        return Table(records, saved["is_shared"], saved["is_late"])


class Changes(NamedTuple):
    """From one record to the next. Most generators are not drawn from in a step."""

    parts: Record
    removed: list[tuple[str, str]]

    @staticmethod
    def between(old: Record, new: Record) -> Changes:
        changed = {key: part for key, part in new.items() if old.get(key) != part}
        return Changes(changed, list(old.keys() - new.keys()))

    def applied_to(self, old: Record) -> Record:
        new = {**old, **self.parts}
        for key in self.removed:
            del new[key]
        return new
