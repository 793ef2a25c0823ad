"""Moves what is this rank's own between the State and a record."""

from __future__ import annotations

import functools
import inspect
import os
import uuid
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader

from muster.torch import _contents, _generators, _loaders
from muster.torch._commits.fingerprint import Fingerprint, fingerprint, generators_in_attributes
from muster.torch._commits.records import (
    CHECKSUM,
    FIRST,
    ORIGIN,
    OWNER,
    STREAM,
    VALUE,
    Owner,
    Record,
    Table,
    names_in,
)
from muster.torch._group import device
from muster.torch._packing import decode, encode


@functools.cache
def this_process() -> Owner:
    """First called before the process joins, while RANK is what the top of its script saw."""
    return Owner(uuid.uuid4().hex, int(os.environ.get("RANK", "0")))


def _takes_rank_and_size(merge: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(merge).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 3


class OwnState:
    def __init__(self, items: dict[str, Any]) -> None:
        self._items = items
        self.merges: dict[str, Callable[..., Any] | None] = {}
        """For each item that is marked as a rank's own, or is a loader."""
        self._attributes: dict[str, Any] = {}
        self._origins: Record = {}
        self._firsts: Record = {}
        self._initial: dict[str, bytes] = {}

    def names(self) -> list[str]:
        """Of the items that only a record holds. A marked generator is a stream like any other."""
        return [n for n in self.merges if not _generators.is_generator(self._items[n])]

    def fixed(self) -> list[str]:
        """Those that cannot be shared out at another size."""
        return [name for name in self.names() if not self.merges[name]]

    def loaders(self) -> list[str]:
        return [name for name in self.merges if _contents.is_loader(self._items[name])]

    def begin(self) -> Record:
        """Before there is a process group, which a loader may need even to say where it is."""
        for name in self.loaders():
            loader = self._items[name]
            _loaders.keep_order(name, loader)
            # Or each start, of which a reset makes one more, would draw from the global generator.
            if isinstance(loader, DataLoader) and loader.generator is None:
                loader.generator = torch.Generator()
                _generators.reseed(loader.generator, name, torch.initial_seed())
        self._attributes = {
            name + path: generator
            for name, item in self._items.items()
            if _contents.is_stateful(item)
            for path, generator in generators_in_attributes(item)
        }
        self._firsts = {}
        record = self.capture(with_loaders=False)
        if not self._origins:
            streams = names_in(record, STREAM)
            self._origins = {(ORIGIN, n): zlib.crc32(record[STREAM, n]) for n in streams}
        return record

    def note_initial_values(self) -> None:
        for name in self.names():
            if self.merges[name] and name not in self._initial:
                self._initial[name] = self._encoded(name)

    def _encoded(self, name: str) -> bytes:
        return encode(_contents.read_item(self._items[name]))

    def _fingerprints(self) -> dict[str, Fingerprint]:
        own = self.names()
        return {
            name: fingerprint(_contents.read_item(item))
            for name, item in self._items.items()
            if name not in own and not _contents.has_weights(item)
        }

    def _streams(self, fingerprints: Mapping[str, Fingerprint]) -> dict[str, Any]:
        within = {
            f"{name}[{number}]": generator
            for name, found in fingerprints.items()
            for number, generator in enumerate(found.generators)
        }
        return {**_generators.global_generators(), **self._attributes, **within}

    def capture(self, unmarked: Collection[str] = (), with_loaders: bool = True) -> Record:
        """`unmarked` are items that have turned out to differ between ranks."""
        left_out = () if with_loaders else self.loaders()
        names = [n for n in (*self.names(), *unmarked) if n in self._items and n not in left_out]
        record: Record = {(VALUE, name): self._encoded(name) for name in names}
        fingerprints = self._fingerprints()
        modules = [item for item in self._items.values() if isinstance(item, torch.nn.Module)]
        for name, found in fingerprints.items():
            record[CHECKSUM, name] = found.checksum(modules), found.nbytes
        for name, generator in self._streams(fingerprints).items():
            record[STREAM, name] = encode(_generators.get_state(generator))
        return {**record, **self._origins, **self._firsts, OWNER: tuple(this_process())}

    def restore(self, record: Record, with_loaders: bool) -> None:
        left_out = () if with_loaders else self.loaders()
        for name in names_in(record, VALUE):
            if name not in left_out:
                _contents.write_item(self._items, name, decode(record[VALUE, name], device()))
        self.restore_streams(record)

    def restore_streams(self, record: Record) -> None:
        for name, generator in self._streams(self._fingerprints()).items():
            if state := record.get((STREAM, name)):
                _generators.set_state(generator, decode(state, device()))

    def undo_seeding(self, table: Table, began_with: Record) -> list[str]:
        """At a generation's first commit. Returns the streams that the function started over.

        They are where an earlier generation had them at its first commit, and go back to where this
        one began, since no step has used those numbers.
        """
        self._firsts, repeated = {}, []
        for name, generator in self._streams(self._fingerprints()).items():
            state, before = encode(_generators.get_state(generator)), began_with.get((STREAM, name))
            first = self._firsts[FIRST, name] = zlib.crc32(state)
            earlier = table.records[0] if table.is_shared.get(name, True) else began_with
            if before and before != state and earlier.get((FIRST, name)) == first:
                _generators.set_state(generator, decode(before, device()))
                repeated.append(name)
        return repeated

    def _merged(self, name: str, table: Table, rank: int, size: int) -> bytes:
        merge = self.merges[name]
        assert merge
        is_for_each = _takes_rank_and_size(merge)
        if rank > 0 and not is_for_each:
            return self._initial[name]
        values = [decode(record[VALUE, name], device()) for record in table.records]
        return encode(merge(values, rank, size) if is_for_each else merge(values))

    def _is_shared(self, name: str, table: Table) -> bool:
        if name.partition("[")[0] in self.merges:
            return False
        # One rank's stream is equal to itself. It is meant for all if all were seeded alike.
        is_seeded_alike = self._origins.get((ORIGIN, name)) == table.records[0].get((ORIGIN, name))
        return table.is_shared.get(name, is_seeded_alike)

    def take_up(
        self, table: Table, index: int | None, rank: int, size: int, commits: int
    ) -> Record:
        """Goes on from a record of the table, or from none. Returns this rank's record."""
        record = {} if index is None else dict(table.records[index])
        if size != len(table.records):
            for name in set(self.names()) & set(names_in(table.records[0], VALUE)):
                record[VALUE, name] = self._merged(name, table, rank, size)
        self.restore(record, with_loaders=True)
        for name, generator in self._streams(self._fingerprints()).items():
            key = STREAM, name
            if key in record:
                continue
            model = next((each[key] for each in table.records if key in each), None)
            if model and self._is_shared(name, table):
                _generators.set_state(generator, decode(model, device()))
            elif model or table.is_late:
                # Its own seed's stream may have been used, by a process that has gone.
                _generators.reseed(generator, name, model, commits, rank)
            record[key] = encode(_generators.get_state(generator))
        missing = {(VALUE, name) for name in self.names()} - record.keys()
        return {**record, **{key: self._encoded(key[1]) for key in missing}}


def reseed_globals(commits: int) -> None:
    """For a checkpoint that has no streams. Those that are equal in all ranks stay so."""
    for generator in _generators.global_generators().values():
        _generators.reseed(generator, encode(_generators.get_state(generator)), commits)


def listed(names: Sequence[str]) -> str:
    return " and ".join(f"state.{name}" for name in sorted(names))
