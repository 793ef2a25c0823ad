"""Sends one rank's state to all the others."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from muster.torch._group import Group
from muster.torch._packing import Packed

BUCKET_BYTES = 16 << 20


class _Layout(NamedTuple):
    shape: torch.Size
    stride: tuple[int, ...]
    dtype: torch.dtype
    is_cuda: bool


def _buckets(layouts: Sequence[_Layout]) -> Iterator[list[int]]:
    """Indices of tensors that travel together: a broadcast for each would mostly be latency."""
    filling: dict[object, tuple[list[int], int]] = {}
    for index, layout in enumerate(layouts):
        kind = layout.dtype, layout.is_cuda
        indices, size = filling.pop(kind, ([], 0))
        indices.append(index)
        size += layout.shape.numel() * layout.dtype.itemsize
        if size >= BUCKET_BYTES:
            yield indices
        else:
            filling[kind] = indices, size
    yield from (indices for indices, _ in filling.values())


def _broadcast(group: Group, flat: torch.Tensor, source: int) -> torch.Tensor:
    if flat.numel():
        dist.broadcast(flat.view(torch.uint8), source, None if flat.is_cuda else group.control)
    return flat


def send(group: Group, header: object, packed: Packed) -> None:
    layouts = [_Layout(t.shape, t.stride(), t.dtype, t.is_cuda) for t in packed.tensors]
    message = bytearray(pickle.dumps((header, packed.skeleton, layouts)))
    _broadcast(group, torch.tensor([len(message)], device="cpu"), group.rank)
    _broadcast(group, torch.frombuffer(message, dtype=torch.uint8), group.rank)
    for bucket in _buckets(layouts):
        _broadcast(group, torch.cat([packed.tensors[i].reshape(-1) for i in bucket]), group.rank)


def receive(group: Group, source: int) -> tuple[Any, Packed]:
    """Into new tensors, so that this rank's own state is whole if the source dies half-way."""
    message = bytearray(int(_broadcast(group, torch.tensor([0], device="cpu"), source)))
    _broadcast(group, torch.frombuffer(message, dtype=torch.uint8), source)
    header, skeleton, layouts = pickle.loads(message)
    tensors = [
        torch.empty_strided(shape, stride, dtype=dtype, device=group.device if is_cuda else "cpu")
        for shape, stride, dtype, is_cuda in layouts
    ]
    for bucket in _buckets(layouts):
        sizes = [tensors[index].numel() for index in bucket]
        flat = _broadcast(group, tensors[bucket[0]].new_empty(sum(sizes)), source)
        for index, part in zip(bucket, flat.split(sizes)):
            tensors[index].copy_(part.view(tensors[index].shape))
    group.confirm_results()
    return header, Packed(skeleton, tensors)
