"""A commit in memory as storage for torch.distributed.checkpoint, whose planner reshards it."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.storage import StorageReader
from torch.futures import Future

from muster.torch._memory.stored import Part, Stored, UnreadableError
from muster.torch._shards.chunks import key_of, merged


def gather_parts(
    stored: Stored, rank: int, size: int, exchange: Callable[[Any], Sequence[Any]]
) -> list[Part]:
    """A collective, in which each rank reads a share of the indices. All raise, or none."""
    world = stored.commit.world_size
    try:
        own: Any = [stored.part(each)._replace(rest=None) for each in range(rank, world, size)]
    except UnreadableError as error:
        own = error
    shares = exchange(own)
    for share in shares:
        if isinstance(share, UnreadableError):
            raise share
    return [shares[each % size][each // size] for each in range(world)]


class Reader(StorageReader):
    def __init__(self, stored: Stored, parts: Sequence[Part], own: int | None) -> None:
        """What several parts have comes from the `own` one."""
        self._stored, self._parts = stored, parts
        self._metadata = merged([part.chunks.only(part.owned).metadata() for part in parts])
        self._holders = {key: rank for rank, part in enumerate(parts) for key in part.owned}
        if own is not None and own < len(parts):
            self._holders.update(dict.fromkeys(parts[own].chunks.data, own))

    def read_metadata(self, *_args: Any, **_kwargs: Any) -> Metadata:
        return self._metadata

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        wanted: dict[int, list[tuple[ReadItem, Any]]] = {}
        for item in plan.items:
            rank = self._holders[key := key_of(item.storage_index)]
            data = self._parts[rank].chunks.data[key]
            if isinstance(data, bytes):
                planner.load_bytes(item, io.BytesIO(data))
            else:
                wanted.setdefault(rank, []).append((item, data))
        for rank, pairs in wanted.items():
            spans = [place.span(item.storage_offsets, item.lengths) for item, place in pairs]
            with self._stored.open(rank, spans) as buffer:
                for item, place in pairs:
                    _fill(item, planner, place.view(buffer))
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def reset(self, checkpoint_id: Any = None) -> None:
        pass

    def set_up_storage_reader(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return plans

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


def _fill(item: ReadItem, planner: LoadPlanner, chunk: torch.Tensor) -> None:
    for dimension, (start, length) in enumerate(zip(item.storage_offsets, item.lengths)):
        chunk = chunk.narrow(dimension, start, length)
    target = planner.resolve_tensor(item).detach()
    target.copy_(chunk)
    planner.commit_tensor(item, target)
