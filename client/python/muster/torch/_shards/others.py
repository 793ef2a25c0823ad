"""Reads and writes the schedulers and the like that were given to State.shard().

torch.distributed.checkpoint makes strings of a dict's keys, and loads only those that a new object
has already. So a state_dict is one pickle, unless it has tensors that are better not copied.
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import BytesStorageMetadata, Metadata

from muster.torch._checkpoints import safe_load
from muster.torch._packing import is_sharded
from muster.torch._shards.planner import SMALL_BYTES

Path = tuple[Any, ...]


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(part, (*path, str(key)))
    elif isinstance(value, list) and any(
        isinstance(part, (Mapping, list, torch.Tensor)) for part in value
    ):
        for index, part in enumerate(value):
            yield from _leaves(part, (*path, index))
    else:
        yield path, value


def _is_small(state: object) -> bool:
    tensors = [leaf for _, leaf in _leaves(state) if isinstance(leaf, torch.Tensor)]
    is_plain = all(each.is_cpu and not is_sharded(each) for each in tensors)
    return is_plain and sum(each.nbytes for each in tensors) <= SMALL_BYTES


def _pickled(state: object) -> bytes:
    safe_load.save(state, file := io.BytesIO())
    return file.getvalue()


class Others:
    def __init__(self, items: Mapping[str, Any], loader: safe_load.Loader) -> None:
        self._items, self._loader = items, loader

    def _states(self) -> Iterator[tuple[str, Any]]:
        return ((name, item.state_dict()) for name, item in self._items.items())

    def state_dict(self) -> dict[str, Any]:
        return {name: _pickled(each) if _is_small(each) else each for name, each in self._states()}

    def pickled_parts(self) -> dict[str, Any]:
        def parts(state: object) -> list[Any]:
            return [leaf for _, leaf in _leaves(state) if not isinstance(leaf, torch.Tensor)]

        return {
            f"the sharded {name}": each if _is_small(each) else parts(each)
            for name, each in self._states()
        }

    def blanks(self, metadata: Metadata) -> dict[str, Any]:
        """Something to load each into."""
        blanks = dict(self._states())
        known = {path for path, _ in _leaves(blanks, ("others",))}
        known |= {path[:length] for path in known for length in range(len(path))}
        for key, path in metadata.planner_data.items():
            if path[0] != "others" or path[1] not in blanks:
                continue
            entry = metadata.state_dict_metadata[key]
            if len(path) == 2 and isinstance(entry, BytesStorageMetadata):
                blanks[path[1]] = None
            elif path not in known:
                raise ValueError(
                    f"the saved state has {key}, and the new {path[1]} has no such entry to load "
                    "it into; give it all its entries before state.shard()"
                )
        return blanks

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, item in self._items.items():
            state = states[name]
            if isinstance(state, bytes):
                state = self._loader.load(io.BytesIO(state), f"the sharded {name}")
            item.load_state_dict(state)
