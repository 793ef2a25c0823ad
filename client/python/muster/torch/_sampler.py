"""Shares out an epoch among however many ranks there are at the moment."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from muster.torch import _generators
from muster.torch._internals import tree_map_only

resuming: weakref.WeakKeyDictionary[ElasticSampler, Callable[[], None]] = (
    weakref.WeakKeyDictionary()
)
"""For a sampler that goes on within an epoch: what puts the generators back as they were."""


def _rank_and_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _collate(dataset: Dataset[Any], collate: Callable[[Any], Any], samples: list[Any]) -> Any:
    if len(samples):
        return collate(samples)
    return tree_map_only(torch.Tensor, lambda tensor: tensor[:0], collate([dataset[0]]))


class _Share(list[int]):
    """Seeds the loader's worker that receives it, since which one does changes with a reset."""

    seed: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_share, (list(self), self.seed)


def _receive_share(indices: list[int], seed: tuple[int, ...]) -> list[int]:
    if get_worker_info():
        for name, generator in _generators.cpu_generators().items():
            _generators.reseed(generator, name, seed)
    return indices


def _take_back_a_loaders_seed(before: torch.Tensor) -> None:
    """A DataLoader draws one as it starts, which an undisturbed run would not have done here."""
    trial = torch.Generator().set_state(before)
    torch.empty((), dtype=torch.int64, device="cpu").random_(generator=trial)
    if torch.equal(trial.get_state(), torch.get_rng_state()):
        torch.set_rng_state(before)


class ElasticSampler:
    """Yields this rank's indices for each remaining batch of the epoch. Keep it in the State.

    Give `batch_size` for each rank, or `global_batch_size` for all of them together; with the
    latter, no batch depends on the job's size. Call advance() after each batch. No sample is
    repeated or dropped, so shares can differ by one, and a rank's last can be empty.

    drop_last: leave out an epoch's last batch if it is short.
    pad: repeat samples so that a short batch's shares are equal, and no share is ever empty.
    """

    def __init__(
        self,
        dataset: Sized | int,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = False,
    ) -> None:
        sizes = [size for size in (batch_size, global_batch_size) if size is not None]
        if len(sizes) != 1 or sizes[0] < 1:
            raise ValueError("give either batch_size or global_batch_size, as 1 or more")
        self._length = dataset if isinstance(dataset, int) else len(dataset)
        if self._length < 1:
            raise ValueError("the dataset is empty")
        self._size, self._is_per_rank = sizes[0], batch_size is not None
        self._shuffle, self._seed = shuffle, seed
        self._drop_last, self._pad = drop_last, pad
        self._has_yielded_all = False
        self.epoch = 0
        self.position = 0
        """How many of the epoch's samples all the ranks together have used."""

    def _stride(self) -> int:
        return self._size * _rank_and_size()[1] if self._is_per_rank else self._size

    @property
    def current_batch_size(self) -> int:
        """Of the batch that advance() would pass, over all ranks and without any padding."""
        return min(self._stride(), self._length - self.position)

    @property
    def is_padded(self) -> bool:
        """Whether the last sample of this rank's share of that batch is only padding."""
        rank, size = _rank_and_size()
        count = self.current_batch_size
        return count % size <= rank and self._padded(count, size) > count

    def _padded(self, count: int, size: int) -> int:
        is_short = count < max(self._stride(), size)
        return count + -count % size if self._pad and is_short else count

    def _starts(self) -> range:
        stride = self._stride()
        if self._drop_last and stride > self._length:
            raise ValueError(
                f"drop_last leaves nothing, since a batch has {stride} samples and the dataset "
                f"{self._length}; use pad=True, or smaller batches"
            )
        return range(self.position, self._length - (stride - 1) * self._drop_last, stride)

    def _end_epoch_if_over(self) -> None:
        if not self._starts():
            self.epoch, self.position = self.epoch + 1, 0

    def advance(self) -> None:
        """Marks one batch as used. After an epoch's last, the next epoch begins."""
        self.position += self.current_batch_size
        self._has_yielded_all = False
        self._end_epoch_if_over()

    def __len__(self) -> int:
        return len(self._starts())

    def __iter__(self) -> Iterator[list[int]]:
        if sys._getframe(1).f_globals.get("__name__") == "accelerate.data_loader":
            raise RuntimeError(
                "accelerate would split this rank's batches again, and so drop most of them; "
                "prepare the model and the optimizer, but not a loader over an ElasticSampler"
            )
        # The function's set-up has run again since the commit, and may have drawn or seeded.
        if rewind := resuming.get(self):
            rewind()
        return self._shares(torch.get_rng_state() if rewind else None)

    def _shares(self, rewound: torch.Tensor | None) -> Iterator[list[int]]:
        if self._has_yielded_all:
            raise RuntimeError("the same batches would repeat; call sampler.advance() after each")
        if rewound is not None:
            resuming.pop(self, None)
            _take_back_a_loaders_seed(rewound)
        if self._shuffle:
            generator = torch.Generator().manual_seed(self._seed + self.epoch)
            order = torch.randperm(self._length, generator=generator, device="cpu")
        else:
            order = torch.arange(self._length, device="cpu")
        rank, size = _rank_and_size()
        starts, (epoch, position) = self._starts(), (self.epoch, self.position)
        if self._drop_last and not self._pad and starts.step < size:
            raise ValueError(f"a batch of {starts.step} is too few for {size} ranks; use pad=True")
        # After growth, what was a whole batch may be a short one.
        self._end_epoch_if_over()
        for start in starts:
            count = self._padded(min(starts.step, self._length - start), size)
            places = torch.arange(start, start + count, device="cpu")[rank::size]
            share = _Share(order[places % self._length].tolist())
            share.seed = self._seed, self._length, epoch, start, rank
            yield share
        self._has_yielded_all = (epoch, position) == (self.epoch, self.position)

    def loader(self, dataset: Dataset[Any], **options: Any) -> DataLoader[Any]:
        """A DataLoader over these batches. An empty share comes as tensors with no rows."""
        collate = options.pop("collate_fn", None) or default_collate
        collate = functools.partial(_collate, dataset, collate)
        # Or it would draw from the global generator whenever it starts.
        if options.get("generator") is None:
            options["generator"] = torch.Generator()
            place = self._seed, self.epoch, self.position, _rank_and_size()
            _generators.reseed(options["generator"], place)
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
