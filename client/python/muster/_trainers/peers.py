"""The few collectives that the trainers' callbacks need."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


class Peers:
    """All ranks, on Gloo whatever the job trains on, so that no step waits for its GPU."""

    def __init__(self) -> None:
        self.size = dist.get_world_size() if dist.is_initialized() else 1
        self.rank = dist.get_rank() if self.size > 1 else 0
        self._group: Any = dist.new_group(backend="gloo") if self.size > 1 else None

    def any(self, holds: bool) -> bool:
        flag = torch.tensor(int(holds), device="cpu")
        if self._group is not None:
            dist.all_reduce(flag, dist.ReduceOp.MAX, self._group)
        return bool(flag)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self._group is not None:
            dist.all_gather_object(values, value, self._group)
        return values

    def barrier(self) -> None:
        if self._group is not None:
            dist.barrier(self._group)

    def close(self) -> None:
        if self._group is not None and dist.is_initialized():
            dist.destroy_process_group(self._group)
        self._group = None
