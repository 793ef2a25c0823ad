"""Shares out among the ranks who saves which chunk, and plans anew only when the state changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.planner import WriteItem

from muster.torch._shards.chunks import Chunks, Key, is_needed, key_of

# Each rank keeps its own copy of a chunk up to this size in memory, since such things as
# batch-norm statistics differ between ranks.
SMALL_BYTES = 1 << 16

Offer = dict[Key, int]
"""A rank's chunks, and their bytes."""


def _form(value: object) -> object:
    if not isinstance(value, torch.Tensor):
        return None
    return type(value), value.shape, value.dtype, getattr(value, "placements", None)


class _QuickPlanner(DefaultSavePlanner):
    def lookup_object(self, index: MetadataIndex) -> Any:
        """PyTorch takes long to find that a plain tensor has no shards."""
        value = self.state_dict[index.fqn]
        return value if type(value) is torch.Tensor else super().lookup_object(index)


class Planner:
    def __init__(self, rank: int, size: int, is_flat: bool) -> None:
        self._rank = rank
        self._planner = _QuickPlanner(flatten_sharded_tensors=is_flat)
        self._forms: dict[str, object] | None = None
        self._items: list[WriteItem] = []
        self._offers: list[Offer] = [{}] * size
        self._kept: list[WriteItem] = []
        self.owned: set[Key] = set()
        """No other rank owns these."""

    def begin(self, state_dict: dict[str, Any]) -> Offer | None:
        """Returns what to tell the other ranks, which is None if they know it."""
        self._planner.set_up_planner(state_dict, is_coordinator=True)
        forms = {name: _form(value) for name, value in self._planner.state_dict.items()}
        if forms == self._forms:
            return None
        self._forms = forms
        self._items = list(filter(is_needed, self._planner.create_local_plan().items))
        return {key_of(item.index): item.tensor_storage_size() or 0 for item in self._items}

    def finish(self, offers: Sequence[Offer | None]) -> Chunks:
        if any(offer is not None for offer in offers):
            self._offers = [old if new is None else new for old, new in zip(self._offers, offers)]
            self._share_out()
        return Chunks.resolve(self._kept, self._planner, self._planner.mappings)

    def _share_out(self) -> None:
        holders: dict[Key, list[int]] = {}
        for rank, offer in enumerate(self._offers):
            for key in offer:
                holders.setdefault(key, []).append(rank)
        loads, self.owned = [0] * len(self._offers), set()
        for key, ranks in sorted(holders.items(), key=lambda entry: len(entry[1])):
            nbytes = self._offers[ranks[0]][key]
            owner = ranks[0] if nbytes <= SMALL_BYTES else min(ranks, key=loads.__getitem__)
            loads[owner] += nbytes
            if owner == self._rank:
                self.owned.add(key)
        own = self._offers[self._rank]
        kept = self.owned | {key for key, nbytes in own.items() if nbytes <= SMALL_BYTES}
        self._kept = [item for item in self._items if key_of(item.index) in kept]
