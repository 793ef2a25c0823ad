"""The position in the loaders that accelerate makes for Hugging Face's Trainer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, cast

from accelerate import data_loader, utils  # type: ignore[import-untyped, unused-ignore]
from torch.utils.data import IterableDataset

from muster._trainers.overrides import Iterated, copy_with
from muster._trainers.peers import Peers
from muster._trainers.position import Position, StreamPosition, length_of
from muster._trainers.rng_state import Generators
from muster._trainers.sampler_position import SamplerPosition, add_generators_of, has_batch_sampler


class _WholeStreamPosition(StreamPosition):
    """The stream is read whole and then divided, so the position holds at any size."""

    _drops_last: bool
    _filler = -1

    @property
    def left(self) -> int | None:
        if self._drops_last and self._length is not None:
            return max(0, self._length - self._skipped) // self._reads
        return super().left

    def is_filler(self, taken: int) -> bool:
        return taken == self._filler

    def _own_part(self, samples: int, batch: int) -> slice:
        """Of the samples for all ranks' batches of that number, without padding."""
        rank, size = self._peers.rank, self._peers.size
        start, end = samples * rank // size, samples * (rank + 1) // size
        if start == end:
            end, self._filler = start + 1, batch
        return slice(start, end)


class _ShardedPosition(_WholeStreamPosition):
    """Every rank reads all the samples, and keeps its own."""

    def __init__(self, loader: Any, peers: Peers, generators: Generators) -> None:
        base = loader.base_dataloader
        self._shard = base.dataset if peers.size > 1 else None
        self._dataset = self._shard.dataset if self._shard is not None else base.dataset
        reads = base.batch_size * peers.size
        super().__init__(peers, generators, length_of(self._dataset), 1, readers=1, reads=reads)
        self._drops_last = base.drop_last
        followed = copy_with(base, dataset=Iterated(base.dataset, self._samples))
        self.loader = copy_with(loader, base_dataloader=followed)

    def _samples(self) -> Iterator[Any]:
        self._filler = -1
        whole = Iterated(self._dataset, lambda: self.watch(iter(self._dataset)))
        if self._shard is None:
            yield from whole
        elif not self.is_resized or self._drops_last:
            yield from copy_with(self._shard, dataset=whole)
        else:
            # A shard of one, since the shard also seeds the dataset.
            alone = {"num_processes": 1, "process_index": 0, "batch_size": 1}
            samples = iter(copy_with(self._shard, dataset=whole, **alone))
            for number, step in enumerate(iter(lambda: list(islice(samples, self._reads)), [])):
                yield from step[self._own_part(len(step), number)]


class _DispatchedPosition(_WholeStreamPosition):
    """Rank 0 reads all the batches, and hands them out."""

    def __init__(self, loader: Any, peers: Peers, generators: Generators) -> None:
        base = loader.base_dataloader
        reads = 1 if loader.split_batches else peers.size
        length = length_of(base)
        super().__init__(peers, generators, length, base.batch_size, readers=1, reads=reads)
        self._slice, self._drops_last = loader.slice_fn, loader._drop_last
        self._slices = 0

        def iterate() -> Iterator[Any]:
            self._slices, self._filler = 0, -1
            return self.watch(iter(base))

        self.loader = copy_with(loader, base_dataloader=Iterated(base, iterate), slice_fn=self._cut)

    def _cut(self, batch: Any, part: slice, **more: Any) -> Any:
        if not self.is_resized or self._drops_last:
            return self._slice(batch, part, **more)
        self._slices += 1
        # An epoch's first slice is what the dispatcher keeps to pad the last batch with.
        if self._slices == 1:
            return self._slice(batch, slice(0, 0), **more)
        part = self._own_part(utils.find_batch_size(batch), self._slices - 2)
        return self._slice(batch, part, **more)


def _is_sharded_in_process(base: Any, peers: Peers) -> bool:
    kind = data_loader.IterableDatasetShard if peers.size > 1 else IterableDataset
    return isinstance(base.dataset, kind) and base.num_workers == 0 and bool(base.batch_size)


def follow_loader(
    loader: Any, peers: Peers, generators: Generators, is_data_parallel: bool
) -> tuple[Position, Any]:
    """A position, and the copy of the loader that moves it."""
    base = getattr(loader, "base_dataloader", loader)
    add_generators_of(base, generators)
    is_dispatched = type(loader) is data_loader.DataLoaderDispatcher
    if is_dispatched and is_data_parallel:
        dispatched = _DispatchedPosition(loader, peers, generators)
        return dispatched, dispatched.loader
    if has_batch_sampler(base) and not is_dispatched:
        sampled = SamplerPosition(base, peers, generators, is_data_parallel)

        def iterate() -> Iterator[Any]:
            with sampled.tracked():
                return iter(cast(Iterable[Any], sampled.loader))

        followed = Iterated(sampled.loader, iterate)
        return sampled, followed if base is loader else copy_with(loader, base_dataloader=followed)
    if base is not loader and is_data_parallel and _is_sharded_in_process(base, peers):
        sharded = _ShardedPosition(loader, peers, generators)
        return sharded, sharded.loader
    stream = StreamPosition(peers, generators, length_of(loader), getattr(base, "batch_size", None))
    if base is loader or is_dispatched:
        return stream, Iterated(loader, lambda: stream.watch(iter(loader)))
    # Beneath accelerate, where the batches are still on the CPU.
    followed = Iterated(base, lambda: stream.watch(iter(base)))
    return stream, copy_with(loader, base_dataloader=followed)
