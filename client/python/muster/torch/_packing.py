"""Parts any value into its tensors and a pickle of the rest."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

SHARDED_ADVICE = "build it inside the elastic function, and pass it to state.shard()"
_SHARDED_TENSORS = {"DTensor", "ShardedTensor", "FlatParameter"}


class Packed(NamedTuple):
    skeleton: bytes
    tensors: Sequence[torch.Tensor]


def class_names(value: object) -> set[str]:
    """For telling PyTorch's distributed types without the seconds that importing them takes."""
    return {base.__name__ for base in type(value).__mro__}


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
        self._indices: dict[tuple[object, ...], int] = {}

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        if type(value) is not torch.Tensor and class_names(value) & _SHARDED_TENSORS:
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
    return Packed(file.getvalue(), pickler.tensors)


def unpack(packed: Packed) -> Any:
    return _Unpickler(packed).load()
