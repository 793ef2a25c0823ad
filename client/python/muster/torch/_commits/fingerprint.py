"""Looks through an item of a State for its generators, and for a checksum of the rest."""

from __future__ import annotations

import pickle
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from muster.torch._generators import is_generator
from muster.torch._packing import bytes_of

WHOLE_BYTES = 1 << 20
# Of a value that is larger than that, only so many elements of each tensor or array count.
SAMPLE_SIZE = 1024


class Fingerprint(NamedTuple):
    checksum: int
    """Equal for equal values. Of a large one it sees a sample, and of generators nothing."""
    nbytes: int
    generators: list[Any]


def _flattened(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        is_opaque = tensor.is_quantized or tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
        if tensor.layout == torch.strided and not is_opaque:
            yield tensor.detach().reshape(-1)


def _checksum(parts: Iterable[torch.Tensor], crc: int = 0) -> int:
    """With one copy from the GPU for each type."""
    kinds: dict[object, list[torch.Tensor]] = {}
    for part in parts:
        kinds.setdefault((part.device, part.dtype), []).append(part)
    for alike in kinds.values():
        crc = zlib.crc32(bytes_of(torch.cat(alike)), crc)
    return crc


def sampled_checksum(tensors: Iterable[torch.Tensor], crc: int = 0) -> int:
    return _checksum((flat[:: len(flat) // SAMPLE_SIZE + 1] for flat in _flattened(tensors)), crc)


def folded_checksum(tensors: Iterable[torch.Tensor]) -> int:
    """Of sums over every element, since ranks' gradients may differ only in a few rows."""
    parts: list[torch.Tensor] = []
    for flat in _flattened(t.coalesce().values() if t.is_sparse else t for t in tensors):
        whole = len(flat) // SAMPLE_SIZE * SAMPLE_SIZE
        grid = flat[:whole].view(-1, SAMPLE_SIZE)
        parts += grid.sum(0), grid.sum(1), flat[whole:]
    return _checksum(parts)


class _Sum:
    def __init__(self) -> None:
        self.crc = self.nbytes = 0

    def write(self, data: bytes) -> None:
        self.crc = zlib.crc32(data, self.crc)
        self.nbytes += len(data)


class _Fingerprinter(pickle.Pickler):
    def __init__(self, ignores_identity: bool) -> None:
        self.sum = _Sum()
        super().__init__(self.sum, protocol=4)
        self.fast = ignores_identity
        self.tensors: list[torch.Tensor] = []
        self.generators: list[Any] = []
        self._seen: dict[int, object] = {}

    def reducer_override(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            self.sum.nbytes += value.numel() * value.element_size()
            return tuple, (tuple(value.shape),)
        if numpy and type(value) is numpy.ndarray and value.nbytes > WHOLE_BYTES:
            self.sum.nbytes += value.nbytes
            return list, ([value.shape, value.flat[:: value.size // SAMPLE_SIZE + 1]],)
        if is_generator(value):
            self.generators.append(value)
            return tuple, ()
        if self.fast and not isinstance(value, type):
            if id(value) in self._seen:
                raise ValueError
            self._seen[id(value)] = value
        return NotImplemented


def fingerprint(value: object) -> Fingerprint:
    # Which equal strings are one object depends on the process's history.
    pickler = _Fingerprinter(ignores_identity=True)
    try:
        pickler.dump(value)
    except (ValueError, RecursionError):  # It may contain itself.
        pickler = _Fingerprinter(ignores_identity=False)
        pickler.dump(value)
    total = pickler.sum
    if total.nbytes > WHOLE_BYTES:
        crc = sampled_checksum(pickler.tensors, total.crc)
    else:
        crc = _checksum(_flattened(pickler.tensors), total.crc)
    return Fingerprint(crc, total.nbytes, pickler.generators)


def generators_in_attributes(item: object) -> Iterator[tuple[str, Any]]:
    """A state_dict seldom has these."""
    parts = item.named_modules() if isinstance(item, torch.nn.Module) else [("", item)]
    for path, part in parts:
        for name, value in getattr(part, "__dict__", {}).items():
            if is_generator(value):
                yield f"{path}.{name}", value
