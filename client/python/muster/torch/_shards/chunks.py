"""What one rank holds of a distributed state_dict, in the terms of torch.distributed.checkpoint."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Optional

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import (
    SavePlanner,
    TensorWriteData,
    WriteItem,
    WriteItemType,
)

# A name, and where the chunk begins in the whole tensor. A value that is no tensor has None.
Key = tuple[str, Optional[tuple[int, ...]]]


def key_of(index: MetadataIndex) -> Key:
    return index.fqn, None if index.offset is None else tuple(index.offset)


def is_needed(item: WriteItem) -> bool:
    """An empty chunk of a larger tensor says nothing."""
    data = item.tensor_data
    return not data or bool(math.prod(data.chunk.sizes)) or not math.prod(data.size)


class Chunks(NamedTuple):
    data: dict[Key, Any]
    """Tensors, and the bytes of other values."""
    sizes: dict[str, tuple[int, ...]]
    """Of the whole tensors."""
    paths: Any
    """The planner's data: where each name lies in the nested state_dict."""

    @staticmethod
    @torch.no_grad()
    def resolve(items: Iterable[WriteItem], planner: SavePlanner, paths: Any) -> Chunks:
        """The tensors are not copied."""
        chunks = Chunks({}, {}, paths)
        for item in items:
            data: Any = planner.resolve_data(item)
            chunks.data[key_of(item.index)] = data if item.tensor_data else data.getvalue()
            if item.tensor_data:
                chunks.sizes[item.index.fqn] = tuple(item.tensor_data.size)
        return chunks

    def only(self, keys: Collection[Key]) -> Chunks:
        return self._replace(data={key: each for key, each in self.data.items() if key in keys})

    def items(self) -> list[WriteItem]:
        found = []
        for (name, offsets), each in self.data.items():
            kind, data = WriteItemType.BYTE_IO, None
            if offsets is not None:
                chunk = ChunkStorageMetadata(torch.Size(offsets), each.shape)
                properties, size = TensorProperties(each.dtype), torch.Size(self.sizes[name])
                kind, data = WriteItemType.SHARD, TensorWriteData(chunk, properties, size)
            found.append(WriteItem(MetadataIndex(name, offsets), kind, tensor_data=data))
        return found

    def metadata(self) -> Metadata:
        entries: dict[str, Any] = {}
        for item in self.items():
            if data := item.tensor_data:
                empty = TensorStorageMetadata(data.properties, data.size, [])
                entries.setdefault(item.index.fqn, empty).chunks.append(data.chunk)
            else:
                entries[item.index.fqn] = BytesStorageMetadata()
        return Metadata(entries, self.paths)


def merged(parts: Sequence[Metadata]) -> Metadata:
    """Of ranks that have no chunk in common. Loading would leave a gap as it found it."""
    entries: dict[str, Any] = {}
    for part in parts:
        for name, entry in part.state_dict_metadata.items():
            known = entries.setdefault(name, entry)
            if known is not entry and isinstance(entry, TensorStorageMetadata):
                known.chunks += entry.chunks
    for name, entry in entries.items():
        is_tensor = isinstance(entry, TensorStorageMetadata)
        if is_tensor and sum(each.sizes.numel() for each in entry.chunks) != entry.size.numel():
            raise ValueError(f"the ranks' shards of {name} do not add up to {list(entry.size)}")
    paths = collections.ChainMap(*(part.planner_data or {} for part in parts))
    return Metadata(entries, dict(paths))
