"""A rank's position in an epoch, for a DataLoader whose batch sampler gives indices."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler

from muster._trainers.batches import Batches, Numbers, divide, merge
from muster._trainers.overrides import Iterated, copy_with
from muster._trainers.peers import Peers
from muster._trainers.position import Position, Saved, length_of, warn_inexact
from muster._trainers.rng_state import Generators

# The order of an epoch goes into each checkpoint, at four bytes a sample.
MOST_SAMPLES = 50_000_000
_NONE: Numbers = np.zeros(0, np.int64)


def has_batch_sampler(loader: object) -> bool:
    return (
        isinstance(loader, DataLoader)
        and loader.batch_sampler is not None
        and not isinstance(loader.dataset, torch.utils.data.IterableDataset)
    )


def samplers_of(loader: Any) -> list[Any]:
    """The batch sampler and the samplers within it, the outermost first."""
    found: list[Any] = []
    inner = getattr(loader, "batch_sampler", None)
    while inner is not None and all(inner is not outer for outer in found):
        found.append(inner)
        outer, inner = inner, getattr(inner, "batch_sampler", None)
        if inner is None:
            inner = getattr(outer, "sampler", None)
        # Lightning's DistributedSamplerWrapper.
        if inner is None and isinstance(outer, DistributedSampler):
            inner = getattr(outer.dataset, "_sampler", None)
    return found


def add_generators_of(loader: Any, generators: Generators) -> None:
    generators.add("loader", getattr(loader, "generator", None))
    for sampler in samplers_of(loader):
        generators.add("sampler", getattr(sampler, "generator", None))


def _pack(numbers: Numbers) -> torch.Tensor:
    is_small = np.abs(numbers).max(initial=0) < 2**31
    return torch.from_numpy(numbers.astype(np.int32 if is_small else np.int64))


def _unpack(numbers: torch.Tensor) -> Numbers:
    return numbers.cpu().numpy().astype(np.int64)


class SamplerPosition(Position):
    """Records each rank's batches for the epoch, so that it need not know how they were drawn.

    Train on `loader`, which is a copy. Only iterators made within tracked() are followed.
    """

    # Whether the framework would leave the sampler unfinished, which spares it a last draw.
    stops_at_length = False

    def __init__(
        self, loader: Any, peers: Peers, generators: Generators, is_data_parallel: bool
    ) -> None:
        self._sampler: Iterable[Any] = loader.batch_sampler
        self._samples = length_of(loader.dataset)
        samplers = samplers_of(loader)
        # accelerate's BatchSamplerShard.
        is_shard = getattr(self._sampler, "num_processes", 1) > 1 and len(samplers) > 1
        batcher = samplers[is_shard]
        size = getattr(batcher, "batch_size", None)
        if size and getattr(self._sampler, "split_batches", False):
            size //= loader.batch_sampler.num_processes
        super().__init__(peers, generators, length_of(self._sampler), size)

        # Any other may group its samples on purpose, so its batches are never joined.
        self._is_plain = type(batcher).__name__ == "BatchSampler"  # PyTorch's or torchdata's.
        self._drops_last = bool(getattr(batcher, "drop_last", False))
        self._is_one_order = is_shard or any(isinstance(s, DistributedSampler) for s in samplers)
        source = samplers[-1]
        source = source.dataset if isinstance(source, DistributedSampler) else source
        self._covers_dataset = self._is_plain and length_of(source) == self._samples
        self._is_in_order = getattr(loader, "in_order", True) or loader.num_workers < 2
        self._is_recorded = False
        if not is_data_parallel:
            self.why_a_resize_is_inexact = "several ranks train on the same batch"
        elif self._length is None or self._length * (size or 1) * peers.size > MOST_SAMPLES:
            self.why_a_resize_is_inexact = f"an epoch has more than {MOST_SAMPLES:,} samples"
        else:
            self.why_a_resize_is_inexact = "the sampler gives something other than indices"
            self._is_recorded = self.is_resizable = True

        self._is_tracking = False
        self._share: Batches | None = None
        self._used, self._ends_with_filler = _NONE, False
        self.loader = copy_with(
            loader, batch_sampler=Iterated(self._sampler, self._iterate), _iterator=None
        )

    @contextlib.contextmanager
    def tracked(self) -> Iterator[None]:
        self._is_tracking = True
        try:
            yield
        finally:
            self._is_tracking = False

    def _iterate(self) -> Iterator[Any]:
        return self.follow(self._draw) if self._is_tracking else iter(self._sampler)

    def _draw(self) -> Iterator[Any]:
        if self._share is not None:
            return iter(self._share)
        if not self._is_recorded:
            return iter(self._sampler)
        with self._one_order():
            batches = islice(self._sampler, self._length if self.stops_at_length else None)
            first = list(islice(batches, 1))
            if not all(
                isinstance(batch, list) and all(isinstance(index, Integral) for index in batch)
                for batch in first
            ):
                self._is_recorded = False
                return chain(first, batches)
            self._share = Batches.of(chain(first, batches))
        if self.is_resized and self._is_one_order and not self._drops_last:
            self._remove_padding(self._share)
        return iter(self._share)

    @contextlib.contextmanager
    def _one_order(self) -> Iterator[None]:
        """Ranks that take parts of one order must draw it alike. After a resize they may not."""
        if not (self.is_resized and self._is_one_order):
            yield
            return
        own = self._generators.save()
        first = self._peers.gather(own)[0]
        self._generators.load(first)
        yield
        self._generators.load({name: own[name] for name in own if own[name] != first.get(name)})

    def _remove_padding(self, share: Batches) -> None:
        shares = self._peers.gather(share)
        _, batches = merge(_NONE, shares, 0)
        is_padded = len(batches.indices) < sum(len(share.indices) for share in shares)
        # The framework has counted the steps of an epoch already.
        keeps_length = all(len(share) == -(-len(batches) // len(shares)) for share in shares)
        if is_padded and keeps_length:
            self._take_share(batches)

    def _take_share(self, batches: Batches) -> None:
        shares, fillers = divide(batches, self._peers.size, self._drops_last)
        self._share = shares[self._peers.rank]
        self._ends_with_filler = self._peers.rank >= self._peers.size - fillers

    def _divide(self, used: Numbers, left: Batches) -> None:
        if self._is_plain:
            assert self._batch_size
            indices = left.indices
            if self._drops_last:
                indices = np.concatenate([indices, self._dropped(np.concatenate([used, indices]))])
                indices = indices[: len(indices) - len(indices) % self._batch_size]
            left = Batches.cut(indices, self._batch_size)
        self._used, self._skipped = used, 0
        self._take_share(left)

    def _dropped(self, planned: Numbers) -> Numbers:
        """What drop_last cut off at the old size, which may fit at the new one."""
        if not self._covers_dataset or len(np.unique(planned)) < len(planned):
            return _NONE
        return np.setdiff1d(np.arange(self._samples or 0), planned)

    @property
    def left(self) -> int | None:
        return super().left if self._share is None else len(self._share) - self._skipped

    @property
    def done(self) -> int:
        if self._share is None:
            return super().done
        return max(0, (self._length or 0) - len(self._share) + self._skipped)

    def is_filler(self, taken: int) -> bool:
        return self._ends_with_filler and taken + 1 == self.left

    def begin(self) -> None:
        super().begin()
        self._share, self._used, self._ends_with_filler = None, _NONE, False

    def reopen(self) -> None:
        if self._share is None:
            super().reopen()
        else:
            # The loader's workers are seeded from these, and must not repeat their streams.
            self._generators.branch((len(self._used), self._skipped))

    def save(self, taken: int) -> Saved:
        saved = super().save(taken)
        if self._share is not None:
            saved.update(
                indices=_pack(self._share.indices),
                sizes=_pack(self._share.sizes),
                used=_pack(self._used if self._peers.rank == 0 else _NONE),
                ends_with_filler=self._ends_with_filler,
                samples=self._samples,
            )
        return saved

    def resume(self, saved: list[Saved]) -> None:
        self._share, self._used, self._ends_with_filler = None, _NONE, False
        if not self._is_in_order:
            warn_inexact(self._peers, "the loader has in_order=False")
        if not all("indices" in rank for rank in saved):
            super().resume(saved)
            return
        old = saved[0]
        shares = [Batches(_unpack(rank["indices"]), _unpack(rank["sizes"])) for rank in saved]
        own = saved[self._peers.rank % len(saved)]
        is_same_data = not self._peers.any(own["samples"] != self._samples)
        if is_same_data and self._is_divided_as(old):
            self._share, self._skipped = shares[self._peers.rank], old["read"]
            self._used, self._ends_with_filler = _unpack(old["used"]), own["ends_with_filler"]
            return
        used, left = merge(_unpack(old["used"]), shares, old["read"])
        planned = len(used) + len(left.indices)
        if is_same_data and self._is_as_long_as(planned, old):
            self._divide(used, left)
            return
        reason = "the dataset, or the part of it that a rank reads, has changed"
        self._refuse_resize(saved, reason)
        self._start = self._generators.save()
        self._skipped = (self._length or 0) * len(used) // max(1, planned)
        warn_inexact(self._peers, reason)

    def _is_as_long_as(self, planned: int, old: Saved) -> bool:
        """An epoch that grows with the number of ranks is not divided among them by its sampler."""
        if self._is_one_order or not self._is_plain or self._length is None:
            return True
        step = (self._batch_size or 1) * self._peers.size
        slack = step + (old["batch_size"] or 1) * old["readers"]
        return bool(abs(self._length * step - planned) < slack)

    def resume_by_count(self, batches: int, ranks: int, batch_size: int | None) -> None:
        self._share, self._used, self._ends_with_filler = None, _NONE, False
        if ranks != self._peers.size and self._is_plain and batch_size:
            self._draw()
        if self._share is None:
            super().resume_by_count(batches, ranks, batch_size)
            return
        order = merge(_NONE, self._peers.gather(self._share), 0)[1].indices
        used = batches * ranks * batch_size
        self._divide(order[:used], Batches.cut(order[used:], batch_size))
