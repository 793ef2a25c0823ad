"""Looks through an item of a State for its generators, and for a checksum of the rest."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from muster.torch._generators import is_generator
from muster.torch._packing import bytes_of, is_sharded

# A tensor that is larger than this is summed where it lies, in rows of this size.
ROW_BYTES = 8192
# A smaller value costs little to carry, and may have a module's shapes by chance.
LEAST_COPY_BYTES = 1 << 20


class Fingerprint(NamedTuple):
    nbytes: int
    generators: list[Any]
    tensors: list[torch.Tensor]
    checksum_of_rest: int

    def checksum(self, modules: Iterable[torch.nn.Module] = ()) -> int:
        """Equal for equal values. Of generators it sees nothing.

        Nor does it of the buffers in a copy of one of those modules, such as a moving average.
        Batch-norm statistics differ between ranks, and are shared there as in the module itself.
        """
        tensors = self.tensors
        for module in modules if self.nbytes > LEAST_COPY_BYTES else ():
            buffers = _shapes(b for b in module.buffers() if b.is_floating_point() and b.dim())
            if buffers and set() < _shapes(module.parameters()) - buffers <= _shapes(self.tensors):
                tensors = [tensor for tensor in tensors if not _shapes([tensor]) & buffers]
        return folded_checksum(tensors, self.checksum_of_rest)


def _shapes(tensors: Iterable[torch.Tensor]) -> set[torch.Size]:
    return {tensor.shape for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)}


def flattened(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        is_opaque = tensor.is_quantized or tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
        if tensor.layout == torch.strided and not is_opaque:
            yield tensor.detach().reshape(-1)


def _folded(flat: torch.Tensor) -> list[torch.Tensor]:
    """Sums of integers, since those of floats would round, and differently on other hardware."""
    dense = flat.resolve_conj().resolve_neg()
    if dense.stride() != (1,) or dense.storage_offset() * dense.element_size() % 8:
        dense = dense.clone(memory_format=torch.contiguous_format)
    raw = dense.view(torch.uint8)
    whole = len(raw) // ROW_BYTES * ROW_BYTES
    if not whole:
        return [raw]
    grid = raw[:whole].view(torch.int64).view(-1, ROW_BYTES // 8)
    return [grid.sum(0).view(torch.uint8), grid.sum(1).view(torch.uint8), raw[whole:]]


def folded(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """A few bytes on each device, which depend on every element there."""
    parts: dict[torch.device, list[torch.Tensor]] = {}
    for flat in flattened(t.coalesce().values() if t.is_sparse else t for t in tensors):
        if len(flat):
            parts.setdefault(flat.device, []).extend(_folded(flat))
    return [torch.cat(alike) for alike in parts.values()]


def folded_checksum(tensors: Iterable[torch.Tensor], crc: int = 0) -> int:
    """Of every element, with one small copy from each device."""
    for part in folded(tensors):
        crc = zlib.crc32(bytes_of(part), crc)
    return crc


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
        if isinstance(value, torch.Tensor):
            # A sharded one is refused later, in better words than summing it would give.
            if not is_sharded(value):
                self.tensors.append(value)
            self.sum.nbytes += value.numel() * value.element_size()
            return tuple, (tuple(value.shape),)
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
    return Fingerprint(pickler.sum.nbytes, pickler.generators, pickler.tensors, pickler.sum.crc)


def generators_in_attributes(item: object) -> Iterator[tuple[str, Any]]:
    """A state_dict seldom has these."""
    parts = item.named_modules() if isinstance(item, torch.nn.Module) else [("", item)]
    for path, part in parts:
        for name, value in getattr(part, "__dict__", {}).items():
            if is_generator(value):
                yield f"{path}.{name}", value
