"""Sends one rank's state to the ranks that lack it."""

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


def _layout_of(tensor: torch.Tensor) -> _Layout:
    return _Layout(tensor.shape, tensor.stride(), tensor.dtype, tensor.is_cuda)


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
    layouts = [_layout_of(tensor) for tensor in packed.tensors]
    message = bytearray(pickle.dumps((header, packed.skeleton, layouts)))
    _broadcast(group, torch.tensor([len(message)], device="cpu"), group.rank)
    _broadcast(group, torch.frombuffer(message, dtype=torch.uint8), group.rank)
    for bucket in _buckets(layouts):
        _broadcast(group, torch.cat([packed.tensors[i].reshape(-1) for i in bucket]), group.rank)


def _allocate(group: Group, layout: _Layout, spare: torch.Tensor | None) -> torch.Tensor:
    if spare is not None and layout == _layout_of(spare):
        return spare
    shape, stride, dtype, is_cuda = layout
    return torch.empty_strided(
        shape, stride, dtype=dtype, device=group.device if is_cuda else "cpu"
    )


def receive(
    group: Group, source: int, spares: dict[int, torch.Tensor] | None
) -> tuple[Any, Packed]:
    """Into `spares` where they fit. Without any, this rank only helps to pass the state on."""
    message = bytearray(int(_broadcast(group, torch.tensor([0], device="cpu"), source)))
    _broadcast(group, torch.frombuffer(message, dtype=torch.uint8), source)
    header, skeleton, layouts = pickle.loads(message)
    tensors = []
    if spares is not None:
        tensors = [_allocate(group, each, spares.pop(i, None)) for i, each in enumerate(layouts)]
        spares.clear()
    for bucket in _buckets(layouts):
        sizes, kind = [layouts[index].shape.numel() for index in bucket], layouts[bucket[0]]
        flat = _allocate(group, kind._replace(shape=torch.Size([sum(sizes)]), stride=(1,)), None)
        _broadcast(group, flat, source)
        for index, part in zip(bucket if tensors else (), flat.split(sizes)):
            tensors[index].copy_(part.view(tensors[index].shape))
    group.confirm_results()
    return header, Packed(skeleton, tensors)
