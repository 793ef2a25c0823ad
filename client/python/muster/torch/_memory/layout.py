"""How one rank's part of a commit lies in a buffer: an index, and then the tensors."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from muster.torch._packing import Packed, unpack

_HEADER = struct.Struct("<Q")  # Where the index ends.
_ALIGNMENT = 64


class UnsupportedTensorError(TypeError):
    pass


class Place(NamedTuple):
    """Of a tensor in the buffer."""

    offset: int
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    was_on_gpu: bool

    def view(self, buffer: memoryview) -> torch.Tensor:
        """It touches none of the bytes."""
        if not (count := self.shape.numel()):
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        flat = torch.frombuffer(buffer, dtype=self.dtype, count=count, offset=self.offset)
        return flat.as_strided(self.shape, self.stride)

    def span(self, starts: Sequence[int] = (), lengths: Sequence[int] = ()) -> tuple[int, int]:
        """The offset and length of the bytes that hold a block of it, by default all."""
        lengths = lengths or self.shape
        first = sum(start * stride for start, stride in zip(starts, self.stride))
        count = 1 + sum((length - 1) * stride for length, stride in zip(lengths, self.stride))
        size = self.dtype.itemsize
        return self.offset + first * size, count * size if all(lengths) else 0


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        kind = "tensor without data" if tensor.is_meta else type(tensor).__name__
        raise UnsupportedTensorError(f"it has a {kind}, and memory holds only plain tensors")
    # Its own strides, as for channels last, unless they leave gaps.
    dense = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
    return tensor.dtype, tuple(tensor.shape), dense.stride(), tensor.is_cuda


def _place(descriptions: Sequence[tuple[Any, ...]], start: int) -> tuple[list[Place], int]:
    places, end = [], _aligned(start)
    for dtype, shape, *rest in descriptions:
        places.append(Place(end, dtype, torch.Size(shape), *rest))
        end += _aligned(places[-1].shape.numel() * dtype.itemsize)
    return places, end


def lay_out(packed: Packed) -> tuple[bytes, list[Place], int]:
    """Returns the index, where the tensors go, and the buffer's size."""
    descriptions = list(map(_describe, packed.tensors))
    body = pickle.dumps((packed.skeleton, descriptions), protocol=4)
    end = _HEADER.size + len(body)
    return _HEADER.pack(end) + body, *_place(descriptions, end)


def index_size(buffer: memoryview) -> int:
    return int(_HEADER.unpack_from(buffer)[0])


def read_index(index: bytes) -> Any:
    """The value that was laid out, with a Place for each tensor."""
    skeleton, descriptions = pickle.loads(index[_HEADER.size :])
    places: Any = _place(descriptions, len(index))[0]
    return unpack(Packed(skeleton, places))
