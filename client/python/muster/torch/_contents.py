"""Reads and writes what a State holds: objects that have a state_dict, and plain values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from muster._streaming import is_streaming_dataset
from muster.torch import _generators, _internals, _loaders
from muster.torch._packing import SHARDED_ADVICE, class_names, copy_of, fits
from muster.torch._sampler import ElasticSampler

T = TypeVar("T")

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "ZeroRedundancyOptimizer"}


class PerRank(Generic[T]):
    """Marks an item of a State as each rank's own. The State's attribute is the value itself.

    merge: what happens at a resize. `merge(values)` gets the old ranks' values, in order; rank 0
        goes on from its result, and the others from the value that they began with. A function of
        three arguments, `merge(values, rank, size)`, returns each new rank's value instead. For an
        object with a state_dict, the values are state_dicts. Without it the job keeps its size.
    """

    def __init__(self, value: T, merge: Callable[..., Any] | None = None) -> None:
        if merge is not None and not callable(merge):
            raise TypeError("merge must be a function of the old ranks' values, such as sum")
        self.value, self.merge = value, merge


def is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _follows_size(loader: object) -> bool:
    return isinstance(getattr(loader, "batch_sampler", None), ElasticSampler)


def is_loader(value: object) -> bool:
    """Whether it keeps a position in data that its rank alone may be reading."""
    if not is_stateful(value) or isinstance(value, (torch.nn.Module, ElasticSampler, Mapping)):
        return False
    return not _follows_size(value) and (isinstance(value, Iterable) or hasattr(value, "__next__"))


def has_weights(value: object) -> bool:
    return isinstance(value, (torch.nn.Module, Optimizer)) or _is_trainable(value)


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
    if isinstance(value, DataLoader):
        raise TypeError(
            f"state.{name} is a DataLoader, which cannot say where it is; keep an ElasticSampler "
            "in the State and use its loader(), or use torchdata's StatefulDataLoader"
        )
    for part in _nested(value, set()):
        if isinstance(part, PerRank):
            raise TypeError(f"state.{name} has a PerRank in it; give that a keyword of its own")
        if is_stateful(part) or _is_trainable(part):
            raise TypeError(
                f"state.{name} is a {type(value).__name__} with a {type(part).__name__} in it, "
                "which cannot be restored in place; give that a keyword of its own, or use "
                "nn.ModuleDict, nn.ModuleList or nn.ParameterList"
            )


def check(name: str, value: object) -> None:
    """Refuses what is tied to one generation's process group, or would be restored wrongly."""
    if isinstance(value, DataLoader) and _follows_size(value) and value.num_workers:
        raise TypeError(
            f"state.{name} reads ahead of its ElasticSampler, and would set it back; keep only "
            "the sampler in the State, and use its loader()"
        )
    if is_streaming_dataset(value):
        raise TypeError(
            f"state.{name} is a streaming dataset, which cannot say where a loader over it is; "
            "keep torchdata's StatefulDataLoader over it in the State instead"
        )
    for part in value.modules() if isinstance(value, torch.nn.Module) else [value]:
        if "DistributedDataParallel" in class_names(part):
            raise TypeError(f"state.{name} is wrapped in DDP; keep the plain module in the State")
        if class_names(part) & _SHARDED:
            raise TypeError(f"state.{name} is sharded, so no peer has a copy; {SHARDED_ADVICE}")


def parameters(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.nn.Module):
        yield from value.parameters()
    elif isinstance(value, Optimizer):
        for group in value.param_groups:
            yield from group["params"]
    elif isinstance(value, torch.Tensor) and _is_trainable(value):
        yield value


def read_item(item: Any) -> Any:
    # Until a StatefulDataLoader is iterated, asking it would start it before set_epoch().
    if is_loader(item) and (waiting := getattr(item, "next_iter_state", None)):
        return waiting
    return item.state_dict() if is_stateful(item) else item


def read(items: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """All but the items that are each rank's `own`."""
    shared = {name: item for name, item in items.items() if name not in own}
    objects = {name: read_item(item) for name, item in shared.items() if is_stateful(item)}
    return {"objects": objects, "values": {n: v for n, v in shared.items() if n not in objects}}


def _fill(live: Any, saved: Any) -> Any:
    """A copy of `saved` that is made of the tensors of `live` where it can be, to spare memory."""
    if torch.is_tensor(saved) and torch.is_tensor(live) and fits(live, saved):
        return live.detach().copy_(saved)
    if not isinstance(saved, dict):
        return saved if isinstance(saved, (int, float, str)) else copy_of(saved)
    # The dict itself is new, and a module's has its versions in an attribute.
    for key, part in saved.items():
        saved[key] = _fill(live.get(key) if isinstance(live, dict) else None, part)
    return saved


def _load(item: Any, saved: Any) -> None:
    item.load_state_dict(_fill(item.state_dict(), saved) if has_weights(item) else copy_of(saved))
    _internals.forget_unscaling(item)


def _assign(items: dict[str, Any], name: str, value: Any) -> None:
    """In place where the script or an optimizer is likely to refer to the old value."""
    old: Any = items.get(name)
    if _is_trainable(old) and torch.is_tensor(value) and fits(old, value):
        old.detach().copy_(value)
    elif _generators.is_generator(old) and type(old) is type(value):
        _generators.set_state(old, _generators.get_state(value))
    else:
        items[name] = value


def write_item(items: dict[str, Any], name: str, saved: Any) -> None:
    if isinstance(items.get(name), DataLoader):
        _loaders.prepare_workers(saved)
    if is_stateful(items.get(name)):
        _load(items[name], saved)
    else:
        _assign(items, name, saved)


def write(items: dict[str, Any], contents: Mapping[str, Any], own: Collection[str]) -> None:
    """It keeps none of the contents' tensors, which may be a snapshot's."""
    objects, values = contents["objects"], contents["values"]
    expected = {name for name, item in items.items() if is_stateful(item)}
    if expected - set(own) != objects.keys() - set(own):
        raise ValueError(
            f"the saved state has {sorted(objects)}, and this State has {sorted(expected)}; give "
            "State the same models, optimizers and the like in every rank and every run"
        )
    for name, state_dict in objects.items():
        _load(items[name], state_dict)
    for name in items.keys() - objects.keys() - values.keys() - set(own):
        del items[name]
    for name, value in copy_of(values).items():
        _assign(items, name, value)
