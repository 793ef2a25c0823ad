"""Reads and writes what a State holds: objects that have a state_dict, and plain values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from muster.torch._packing import SHARDED_ADVICE, class_names, fits

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "ZeroRedundancyOptimizer"}


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _is_trainable(value: object) -> bool:
    """Whether an optimizer may refer to it."""
    return isinstance(value, torch.nn.Parameter) or (
        isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf
    )


def _nested(value: object, seen: set[int]) -> Iterator[object]:
    if isinstance(value, (dict, list, tuple, set)) and id(value) not in seen:
        seen.add(id(value))
        for part in value.values() if isinstance(value, dict) else value:
            if not isinstance(part, (int, float, str)):
                yield part
                yield from _nested(part, seen)


def check_plain(name: str, value: object) -> None:
    """A plain value is replaced by a copy, which the script and its optimizers would not see."""
    for part in _nested(value, set()):
        if is_stateful(part) or _is_trainable(part):
            raise TypeError(
                f"state.{name} is a {type(value).__name__} with a {type(part).__name__} in it, "
                "which cannot be restored in place; give that a keyword of its own, or use "
                "nn.ModuleDict, nn.ModuleList or nn.ParameterList"
            )


def check(name: str, value: object) -> None:
    """Refuses what is tied to one generation's process group."""
    for part in value.modules() if isinstance(value, torch.nn.Module) else [value]:
        if "DistributedDataParallel" in class_names(part):
            raise TypeError(f"state.{name} is wrapped in DDP; keep the plain module in the State")
        if class_names(part) & _SHARDED:
            raise TypeError(f"state.{name} is sharded, so no peer has a copy; {SHARDED_ADVICE}")


def _parameters(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.nn.Module):
        yield from value.parameters()
    elif isinstance(value, torch.optim.Optimizer):
        for group in value.param_groups:
            yield from group["params"]
    elif isinstance(value, torch.Tensor) and _is_trainable(value):
        yield value


def drop_gradients(items: Mapping[str, object]) -> None:
    for value in items.values():
        for parameter in _parameters(value):
            parameter.grad = None


def read(items: Mapping[str, Any]) -> dict[str, Any]:
    objects = {name: item.state_dict() for name, item in items.items() if is_stateful(item)}
    return {"objects": objects, "values": {n: v for n, v in items.items() if n not in objects}}


def write(items: dict[str, Any], contents: Mapping[str, Any]) -> None:
    objects, values = contents["objects"], contents["values"]
    expected = {name for name, item in items.items() if is_stateful(item)}
    if expected != objects.keys():
        raise ValueError(
            f"the saved state has {sorted(objects)}, and this State has {sorted(expected)}; give "
            "State the same models, optimizers and the like in every rank and every run"
        )
    for name, state_dict in objects.items():
        items[name].load_state_dict(state_dict)
    for name in items.keys() - objects.keys() - values.keys():
        del items[name]
    for name, value in values.items():
        old: Any = items.get(name)
        if _is_trainable(old) and torch.is_tensor(value) and fits(old, value):
            old.detach().copy_(value)
        else:
            items[name] = value
    drop_gradients(items)
