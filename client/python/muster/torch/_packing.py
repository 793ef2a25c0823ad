"""Parts any value into its tensors and a pickle of the rest."""

from __future__ import annotations

import ctypes
import inspect
import io
import pickle
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import torch

SHARDED_ADVICE = "build it inside the elastic function, and pass it to state.shard()"
_SHARDED_TENSORS = {"DTensor", "ShardedTensor", "FlatParameter"}


class Instance(NamedTuple):
    kind: type
    is_empty: bool


class Packed(NamedTuple):
    skeleton: bytes
    tensors: Sequence[torch.Tensor]
    kinds: Set[Any] = frozenset()
    """The classes and functions that the skeleton names, and the Instances that it has."""


def class_names(value: object) -> set[str]:
    """For telling PyTorch's distributed types without the seconds that importing them takes."""
    return {base.__name__ for base in type(value).__mro__}


def is_sharded(tensor: torch.Tensor) -> bool:
    return type(tensor) is not torch.Tensor and bool(class_names(tensor) & _SHARDED_TENSORS)


def fits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and one.dtype == other.dtype and one.device == other.device


def _identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tied weights, and for a parameter and its entry in a state_dict."""
    return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride()


def _tensor_at(index: int) -> torch.Tensor:
    """Only its name is used: _Unpickler puts a look-up in its place."""
    raise pickle.UnpicklingError("this pickle needs its tensors")


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.tensors: list[torch.Tensor] = []
        self.kinds: set[Any] = set()
        self._indices: dict[tuple[object, ...], int] = {}

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, torch.Tensor):
            if isinstance(value, type) or (
                inspect.isroutine(value) and not inspect.ismethod(value)
            ):
                self.kinds.add(value)
            else:
                self.kinds.add(Instance(type(value), isinstance(value, (list, dict)) and not value))
            return NotImplemented
        if is_sharded(value):
            raise TypeError(f"a sharded tensor cannot be copied from a peer; {SHARDED_ADVICE}")
        if value.layout != torch.strided or value.is_quantized or torch.nn.parameter.is_lazy(value):
            return NotImplemented
        index = self._indices.setdefault(_identity(value), len(self.tensors))
        if index == len(self.tensors):
            self.tensors.append(value.detach() if value.requires_grad else value)
        return _tensor_at, (index,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: Packed) -> None:
        super().__init__(io.BytesIO(packed.skeleton))
        self._tensors = packed.tensors

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _tensor_at.__name__):
            return self._tensors.__getitem__
        return super().find_class(module, name)


def pack(value: object) -> Packed:
    """The tensors are not copied."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Packed(file.getvalue(), pickler.tensors, pickler.kinds - {_tensor_at})


def unpack(packed: Packed) -> Any:
    return _Unpickler(packed).load()


def copy_of(value: object) -> Any:
    packed = pack(value)
    return unpack(packed._replace(tensors=[tensor.clone() for tensor in packed.tensors]))


def bytes_of(tensor: torch.Tensor) -> bytes:
    dense = tensor.cpu().resolve_conj().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def encode(value: object) -> bytes:
    """Equal for equal tensors, which their pickles are not."""
    skeleton, tensors, _ = pack(value)
    raw = [(bytes_of(t), t.dtype, tuple(t.shape), t.is_cuda) for t in tensors]
    return pickle.dumps((skeleton, raw), protocol=4)


def decode(data: bytes, gpu: torch.device) -> Any:
    """Tensors that were on a GPU come to that one."""
    skeleton, raw = pickle.loads(data)
    tensors = []
    for content, dtype, shape, is_cuda in raw:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        ctypes.memmove(tensor.data_ptr(), content, len(content))
        tensors.append(tensor.to(gpu) if is_cuda else tensor)
    return unpack(Packed(skeleton, tensors))
