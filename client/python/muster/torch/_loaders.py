"""Makes up for what a StatefulDataLoader's state leaves out.

It resumes an iterable dataset that has no state by reading it again. That must draw the same
numbers, and must not count the batches again, or the next reset would skip as many.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from muster._batch_checksum import batch_checksum
from muster.torch import _generators, _internals

_SEEDS, _EPOCH, _CHECKSUM = "muster_seeds", "muster_epoch", "muster_checksum"


def _draw(generator: Any) -> float:
    if isinstance(generator, torch.Generator):
        return torch.rand((), dtype=torch.float64, generator=generator, device="cpu").item()
    return float(generator.random())


class _Streams:
    """A dataset's own for an epoch. Without workers, it would share them with training."""

    def __init__(self, seeds: dict[str, float] | None) -> None:
        self._generators = _generators.cpu_generators()
        # One from each, so that ranks go on sharing those that they shared.
        self.seeds = seeds or {name: _draw(each) for name, each in self._generators.items()}
        self._states = self._read()
        for name, generator in self._generators.items():
            _generators.reseed(generator, name, self.seeds.get(name))
        self._swap()

    def _read(self) -> list[Any]:
        return [_generators.get_state(generator) for generator in self._generators.values()]

    def _swap(self) -> None:
        states, self._states = self._states, self._read()
        for generator, state in zip(self._generators.values(), states):
            _generators.set_state(generator, state)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()


class _SeedsEachEpoch:
    """A persistent worker's worker_init_fn, so that no epoch's numbers depend on the last one's."""

    def __init__(self, init: Callable[[int], None] | None, first_epoch: int) -> None:
        self._init, self._first_epoch = init, first_epoch

    def __call__(self, worker: int) -> None:
        if self._init:
            self._init(worker)
        generators, epochs = _generators.cpu_generators(), count(self._first_epoch)
        # From their states, so that workers go on sharing those that they shared.
        origins = {name: _generators.get_state(each) for name, each in generators.items()}
        origins["<torch>"] = origins["<torch>"].tolist()

        def seed() -> None:
            if epoch := next(epochs):
                for name, generator in generators.items():
                    _generators.reseed(generator, origins[name], epoch)

        _internals.call_before_each_epoch_of_worker(seed)


@functools.cache
def _with_checksum(base: Any) -> Any:
    """A subclass, since an iterator that refers to itself would keep its workers for longer."""

    def take(self: Any) -> Any:
        batch = base.__next__(self)
        self.checksum = batch_checksum(batch, self.checksum)
        return batch

    def reset(self: Any, *args: Any, **kwargs: Any) -> None:
        self.checksum, self.epoch = 0, self.epoch + 1
        base._reset(self, *args, **kwargs)

    def state_dict(self: Any) -> dict[str, Any]:
        return {**base.state_dict(self), _EPOCH: self.epoch, _CHECKSUM: self.checksum}

    members = {"__next__": take, "_reset": reset, "state_dict": state_dict, "checksum": 0}
    return type(base.__name__, (base,), members)


def _is_stateless(position: dict[str, Any]) -> bool:
    """Of a worker, or of a loader that has none."""
    fetcher = position["fetcher_state"]
    if not fetcher or position["dataset_state"] is not None:
        return False
    return fetcher["dataset_iter_state"] is None


def prepare_workers(saved: Any) -> None:
    """Changes a state that is about to be loaded, if it is of a loader with workers."""
    with contextlib.suppress(KeyError, TypeError):
        snapshot = saved["_snapshot"]
        main, batches = snapshot["_main_snapshot"], snapshot["_snapshot_step"]
        if _is_stateless(snapshot["_worker_snapshots"]["worker_0"]):
            saved["_steps_since_snapshot"] += batches
            snapshot.update(_snapshot_step=0, _last_yielded_worker_id=main["_num_workers"] - 1)
        else:
            # They would draw their epoch's numbers over again.
            main["_base_seed"] = (main["_base_seed"] + (batches << 16)) % (1 << 62)


def _rereads(loader: object) -> bool:
    return (
        isinstance(loader, DataLoader)
        and hasattr(loader, "next_iter_state")
        and isinstance(loader.dataset, IterableDataset)
        and not hasattr(loader.dataset, "state_dict")
    )


def _open_in_process(get_iterator: Callable[[], Any], saved: dict[str, Any]) -> Any:
    streams = _Streams(saved.get(_SEEDS))
    iterator = streams.in_use()(get_iterator)()
    if not hasattr(iterator._dataset_fetcher.dataset_iter, "state_dict"):
        iterator.__class__ = _with_checksum(iterator.__class__)
        iterator._num_yielded = saved.get("_num_yielded", 0)
        fetch, position = iterator._next_data, iterator.state_dict
        iterator._next_data = streams.in_use()(fetch)
        iterator.state_dict = lambda: {**position(), _SEEDS: streams.seeds}
    return iterator


def _open_with_workers(loader: Any, get_iterator: Callable[[], Any], saved: dict[str, Any]) -> Any:
    init, generator = loader.worker_init_fn, loader.generator
    before = generator.get_state()
    if loader.persistent_workers:
        loader.worker_init_fn = _SeedsEachEpoch(init, saved.get(_EPOCH, 0))
    try:
        iterator = get_iterator()
    finally:
        loader.worker_init_fn = init
    # The epoch has drawn its seed already.
    if saved:
        generator.set_state(before)
    if _is_stateless(iterator.state_dict()["_snapshot"]["_worker_snapshots"]["worker_0"]):
        iterator.__class__ = _with_checksum(iterator.__class__)
    return iterator


def _begin(name: str, loader: Any, get_iterator: Callable[[], Any]) -> Any:
    saved, batches = dict(loader.next_iter_state or {}), 0
    # The loader would read them again where no checksum sees them.
    if _CHECKSUM in saved:
        prepare_workers(saved)
        key = "_steps_since_snapshot" if loader.num_workers else "_num_yielded"
        batches, saved[key] = saved[key], 0
        loader.next_iter_state = saved
    if loader.num_workers:
        iterator = _open_with_workers(loader, get_iterator, saved)
    else:
        iterator = _open_in_process(get_iterator, saved)
    iterator.epoch = saved.get(_EPOCH, 0)
    if batches:
        is_finished = iterator._finished
        for _ in islice(iterator, batches):
            pass
        if not is_finished and iterator.checksum != saved[_CHECKSUM]:
            raise RuntimeError(
                f"state.{name} did not give the same batches again, so going on would repeat or "
                "skip samples; order its dataset by the global generators or by the epoch alone, "
                "or give the dataset a state_dict"
            )
    return iterator


def keep_order(name: str, loader: Any) -> None:
    if not _rereads(loader) or "_get_iterator" in vars(loader):
        return
    save, load = loader.state_dict, loader.load_state_dict
    loader._get_iterator = functools.partial(_begin, name, loader, loader._get_iterator)
    if loader.num_workers:
        return

    def load_state_dict(state: dict[str, Any]) -> None:
        loader.next_iter_state = None
        load(state)

    loader.load_state_dict = load_state_dict
    # Its own would begin the epoch, before the script has seeded for it.
    loader.state_dict = lambda: (
        (loader.next_iter_state or {}) if loader._iterator is None else save()
    )
