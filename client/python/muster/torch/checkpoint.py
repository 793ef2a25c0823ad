"""The agents' memory as storage for torch.distributed.checkpoint, for scripts that restart."""

from __future__ import annotations

import dataclasses
import functools
import operator
import os
import sys
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult
from torch.futures import Future

from muster import _cache
from muster._agent import warn
from muster.torch._memory import recovery
from muster.torch._memory.series import Series
from muster.torch._memory.stored import Part, Stored, UnreadableError
from muster.torch._shards.chunks import Chunks, is_needed
from muster.torch._shards.reader import Reader, gather_parts

__all__ = ["MemoryReader", "MemoryWriter"]


@functools.lru_cache(maxsize=1)
def _series(_generation: str | None) -> Series | None:
    cache = _cache.connect()
    return Series(cache) if cache else None


def _owner(name: str | None) -> object:
    return "dcp", tuple(sys.argv) if name is None else name


class MemoryWriter(StorageWriter):
    """For `dcp.save(state, storage_writer=MemoryWriter(step))`, in every rank of the job.

    It saves nothing outside muster, or where the state does not fit, which it says once.
    name: a reader takes only what was saved under its own. By default it is the command line.
    """

    def __init__(self, step: int, name: str | None = None) -> None:
        self._step, self._owner = operator.index(step), _owner(name)
        if self._step < 0:
            raise ValueError(f"the step must be 0 or more, not {step}")
        self._series = _series(os.environ.get("MUSTER_GENERATION"))

    def set_up_storage_writer(self, is_coordinator: bool, *_args: Any, **_kwargs: Any) -> None:
        self._is_coordinator = is_coordinator

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        self._status = self._series and self._series.status()
        return dataclasses.replace(plan, storage_data=self._status)

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        statuses = [plan.storage_data for plan in plans]
        return [dataclasses.replace(plan, storage_data=statuses) for plan in plans]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        if series := self._series:
            statuses = plan.storage_data or []
            if len(statuses) != int(os.environ["WORLD_SIZE"]) or self._status not in statuses:
                raise ValueError(
                    "a MemoryWriter needs every rank of the job to plan each save together; leave "
                    "out no_dist, use_collectives=False, a smaller group and a planner's caching"
                )
            had_problem = series.problem
            series.agree(statuses)
            if series.problem and not had_problem and self._is_coordinator:
                warn(f"nothing more is saved in memory, since {series.problem}")
            chunks = Chunks.resolve(filter(is_needed, plan.items), planner, plan.planner_data)
            series.write(self._step, Part(self._owner, chunks, set(chunks.data)))
            series.settle()
        done: Future[list[WriteResult]] = Future()
        done.set_result([])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        pass

    def reset(self, checkpoint_id: Any = None) -> None:
        if checkpoint_id:
            raise ValueError("a MemoryWriter writes to no folder; leave checkpoint_id out")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return False


def _exchange(value: object) -> list[Any]:
    if not dist.is_initialized():
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class MemoryReader(Reader):
    """For `dcp.load(state, storage_reader=reader)`. Every rank makes one, at the same point.

    disk_step: that of the script's own newest checkpoint, if it has one.
    name: the MemoryWriter's.
    """

    step: int | None = None
    """Of the newest whole save in memory. With None, load from the disk or begin afresh."""

    def __init__(self, disk_step: int | None = None, name: str | None = None) -> None:
        if not (cache := _cache.connect()):
            return
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        offer, disk_step, owner = _exchange((cache.find(), disk_step, _owner(name)))[0]
        why, chosen = offer.reason, 0
        for stored in (Stored(cache, commit) for commit in offer.commits):
            commit = stored.commit
            if disk_step is not None and (commit.is_suspect or commit.step < disk_step):
                why = why or (recovery.SUSPECT if commit.is_suspect else recovery.SURPASSED)
                continue
            try:
                parts = gather_parts(stored, rank, size, _exchange)
            except UnreadableError as error:
                why = recovery.unreadable(stored, error)
                continue
            if parts[0].owner == owner:
                super().__init__(stored, parts, rank)
                self.step, chosen = commit.step, commit.id
                break
            why = recovery.FOREIGN
        if rank == 0 and os.environ.get("MUSTER_GENERATION", "0") != "0":
            step = disk_step if self.step is None else self.step
            source = "on the disk" if self.step is None else "in memory"
            text = recovery.AFRESH if step is None else f"resuming from step {step} {source}"
            recovery.announce(text, chosen, -1 if step is None else step, why)

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        if self.step is None:
            raise FileNotFoundError("memory has nothing to load; check the MemoryReader's step")
        return super().read_metadata(*args, **kwargs)
