"""Shares out an epoch among however many ranks there are at the moment."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, default_collate

from muster.torch._internals import tree_map_only


def _rank_and_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _collate(dataset: Dataset[Any], collate: Callable[[Any], Any], samples: list[Any]) -> Any:
    if len(samples):
        return collate(samples)
    return tree_map_only(torch.Tensor, lambda tensor: tensor[:0], collate([dataset[0]]))


class ElasticSampler:
    """Yields this rank's indices for each remaining batch of the epoch. Keep it in the State.

    Give `batch_size` for each rank, or `global_batch_size` for all of them together; with the
    latter, no batch depends on the job's size. Call advance() after each batch. No sample is
    repeated or dropped, so shares can differ by one, and a rank's last can be empty.
    """

    def __init__(
        self,
        dataset: Sized | int,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        sizes = [size for size in (batch_size, global_batch_size) if size is not None]
        if len(sizes) != 1 or sizes[0] < 1:
            raise ValueError("give either batch_size or global_batch_size, as 1 or more")
        self._length = dataset if isinstance(dataset, int) else len(dataset)
        if self._length < 1:
            raise ValueError("the dataset is empty")
        self._size, self._is_per_rank = sizes[0], batch_size is not None
        self._shuffle, self._seed = shuffle, seed
        self._has_yielded_all = False
        self.epoch = 0
        self.position = 0
        """How many of the epoch's samples all the ranks together have used."""

    def _stride(self) -> int:
        return self._size * _rank_and_size()[1] if self._is_per_rank else self._size

    @property
    def current_batch_size(self) -> int:
        """Of the batch that advance() would pass, over all ranks. Divide a summed loss by it."""
        return min(self._stride(), self._length - self.position)

    def advance(self) -> None:
        """Marks one batch as used. After an epoch's last, the next epoch begins."""
        self.position += self.current_batch_size
        self._has_yielded_all = False
        if self.position == self._length:
            self.epoch, self.position = self.epoch + 1, 0

    def __len__(self) -> int:
        return len(range(self.position, self._length, self._stride()))

    def __iter__(self) -> Iterator[list[int]]:
        if self._has_yielded_all:
            raise RuntimeError("the same batches would repeat; call sampler.advance() after each")
        if self._shuffle:
            generator = torch.Generator().manual_seed(self._seed + self.epoch)
            order = torch.randperm(self._length, generator=generator, device="cpu")
        else:
            order = torch.arange(self._length, device="cpu")
        rank, size = _rank_and_size()
        stride, began_at = self._stride(), (self.epoch, self.position)
        for start in range(self.position, self._length, stride):
            yield order[start + rank : start + stride : size].tolist()
        self._has_yielded_all = began_at == (self.epoch, self.position)

    def loader(self, dataset: Dataset[Any], **options: Any) -> DataLoader[Any]:
        """A DataLoader over these batches. An empty share comes as tensors with no rows."""
        collate = options.pop("collate_fn", None) or default_collate
        collate = functools.partial(_collate, dataset, collate)
        return DataLoader(dataset, batch_sampler=self, collate_fn=collate, **options)

    def state_dict(self) -> dict[str, int]:
        return {
            "length": self._length,
            "seed": self._seed,
            "epoch": self.epoch,
            "position": self.position,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state["length"] != self._length:
            raise ValueError(
                f"the sampler's state is for {state['length']} samples, and this rank's dataset "
                f"has {self._length}; give every rank the same data"
            )
        self._seed, self.epoch, self.position = state["seed"], state["epoch"], state["position"]
        self._has_yielded_all = False
