"""Reads and writes the objects that were given to State.shard()."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.storage import StorageReader
from torch.optim import Optimizer

from muster.torch._checkpoints.safe_load import Loader
from muster.torch._contents import parameters
from muster.torch._packing import class_names
from muster.torch._shards.others import Others


class _Proxy:
    """Stands for an optimizer before PyTorch, which would make one that has no state take a step.

    Of a ZeRO optimizer it shows this rank's state, which PyTorch would want gathered.
    """

    state = True

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        is_zero = "ZeroRedundancyOptimizer" in class_names(optimizer)
        self.local: Optimizer = optimizer.optim if is_zero else optimizer

    @property
    def param_groups(self) -> Any:
        return self._optimizer.param_groups

    def state_dict(self) -> Any:
        if self.local is self._optimizer:
            return self.local.state_dict()
        numbers = {each: number for number, each in enumerate(parameters(self._optimizer))}
        state = {numbers[each]: entry for each, entry in self.local.state.items()}
        return {**Optimizer.state_dict(self._optimizer), "state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.local is not self._optimizer:
            # ZeRO takes only numbers for names.
            counter, groups = itertools.count(), state_dict["param_groups"]
            numbers = {name: next(counter) for group in groups for name in group["params"]}
            state_dict = {
                "state": {numbers[name]: entry for name, entry in state_dict["state"].items()},
                "param_groups": [
                    {**g, "params": [numbers[n] for n in g["params"]]} for g in groups
                ],
            }
        self._optimizer.load_state_dict(state_dict)


def _saved_state(metadata: Metadata) -> dict[str, dict[str, Any]]:
    """The optimizers' entries, by the parameter's name."""
    found: dict[str, dict[str, Any]] = {}
    for name, path in metadata.planner_data.items():
        if path[:2] == ("optimizer", "state"):
            entry = metadata.state_dict_metadata[name] if len(path) == 4 else None
            found.setdefault(path[2], {})[path[3]] = entry
    return found


def _add_settings(groups: Sequence[dict[str, Any]], metadata: Metadata) -> None:
    """Loading passes over a key that a group has gained in training."""
    for name, path in metadata.planner_data.items():
        if path[:2] == ("optimizer", "param_groups") and len(path) == 4 and path[2] < len(groups):
            entry, blank = metadata.state_dict_metadata[name], None
            if isinstance(entry, TensorStorageMetadata):
                blank = torch.empty(entry.size, dtype=entry.properties.dtype, device="cpu")
            groups[path[2]].setdefault(path[3], blank)


def _blank(parameter: torch.Tensor, name: str, entry: object) -> torch.Tensor | None:
    """Something to load an optimizer's entry into, if it is plain how that is sharded."""
    if not isinstance(entry, TensorStorageMetadata):
        return None
    if not entry.size and (parameter.dim() or name == "step"):
        return torch.empty((), dtype=entry.properties.dtype, device="cpu")
    if entry.size == parameter.shape and parameter.dim():
        return torch.empty_like(parameter, dtype=entry.properties.dtype)
    return None


@contextlib.contextmanager
def _ordinary_errors() -> Iterator[None]:
    """torch.distributed.checkpoint wraps errors in one that is not an Exception."""
    try:
        yield
    except CheckpointException as error:
        raise next(iter(error.failures.values()))[0] from error


class Objects:
    def __init__(
        self,
        model: torch.nn.Module,
        optimizers: Sequence[Optimizer],
        others: Mapping[str, Any],
        loader: Loader,
    ) -> None:
        self.model, self.optimizers, self._others = model, optimizers, Others(others, loader)
        # The first FSDP converts its optimizers' state itself.
        self.is_flat = any("FullyShardedDataParallel" in class_names(m) for m in model.modules())
        self._proxies: list[Any] = list(optimizers if self.is_flat else map(_Proxy, optimizers))

    def state_dict(self) -> dict[str, Any]:
        return self._with_others(self._others.state_dict())

    def _with_others(self, others: dict[str, Any]) -> dict[str, Any]:
        model, optimizers = get_state_dict(self.model, self._proxies)
        return {"model": model, "optimizer": optimizers, "others": others}

    def pickled_parts(self) -> dict[str, Any]:
        """What is saved as pickles, since it may hold more than tensors."""
        groups = [{**group, "params": None} for o in self.optimizers for group in o.param_groups]
        return {"the sharded optimizer": groups, **self._others.pickled_parts()}

    def _make_state(self, proxy: Any, saved: Mapping[str, Mapping[str, Any]]) -> None:
        """For just the parameters that had some."""
        groups: Any = get_optimizer_state_dict(self.model, [proxy])["param_groups"]
        every = (each for group in proxy.param_groups for each in group["params"])
        names = dict(zip(every, (name for group in groups for name in group["params"])))
        local = proxy.local
        state = {
            each: {key: _blank(each, key, entry) for key, entry in saved[names[each]].items()}
            for each in parameters(local)
            if names[each] in saved
        }
        is_plain = all(blank is not None for entry in state.values() for blank in entry.values())
        if state and not (is_plain and type(local).__module__.startswith("torch.optim.")):
            local.zero_grad()
            # This takes a step that changes no weight, and much longer.
            get_optimizer_state_dict(self.model, local)
            state = {each: local.state[each] for each in state}
        local.state.clear()
        local.state.update(state)

    def load(self, reader: StorageReader, planner: DefaultLoadPlanner, group: Any) -> None:
        """A collective."""
        metadata = reader.read_metadata()
        if self.optimizers and not self.is_flat:
            saved = _saved_state(metadata)
            for proxy in self._proxies:
                self._make_state(proxy, saved)
        state = self._with_others(self._others.blanks(metadata))
        _add_settings(state["optimizer"].get("param_groups", ()), metadata)
        with _ordinary_errors():
            load(state, storage_reader=reader, planner=planner, process_group=group)
        # Older versions of PyTorch want an entry even for a parameter that needs no state.
        for each in state["optimizer"].get("param_groups", ()):
            for name in each["params"]:
                state["optimizer"]["state"].setdefault(name, {})
        set_state_dict(
            self.model,
            self._proxies,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
            # Loading has checked the keys. This would refuse a parameter that needs no state.
            options=StateDictOptions(strict=False),
        )
        self._others.load_state_dict(state["others"])
