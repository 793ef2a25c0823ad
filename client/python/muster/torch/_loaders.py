"""Makes up for what a StatefulDataLoader's state leaves out.

It resumes an iterable dataset that has no state by reading it again. That must draw the same
numbers, and must not count the batches again, or the next reset would skip as many.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from muster.torch import _generators

_SEEDS = "muster_seeds"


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


def prepare_workers(saved: Any) -> None:
    """Changes a state that is about to be loaded, if it is of a loader with workers."""
    with contextlib.suppress(KeyError, TypeError):
        snapshot = saved["_snapshot"]
        main, batches = snapshot["_main_snapshot"], snapshot["_snapshot_step"]
        worker = snapshot["_worker_snapshots"]["worker_0"]
        fetcher = worker["fetcher_state"]
        if fetcher and worker["dataset_state"] is None and fetcher["dataset_iter_state"] is None:
            saved["_steps_since_snapshot"] += batches
            snapshot.update(_snapshot_step=0, _last_yielded_worker_id=main["_num_workers"] - 1)
        else:
            # They would draw their epoch's numbers over again.
            main["_base_seed"] = (main["_base_seed"] + (batches << 16)) % (1 << 62)


def _rereads_in_process(loader: object) -> bool:
    return (
        isinstance(loader, DataLoader)
        and hasattr(loader, "next_iter_state")
        and loader.num_workers == 0
        and isinstance(loader.dataset, IterableDataset)
        and not hasattr(loader.dataset, "state_dict")
    )


def keep_order(loader: Any) -> None:
    if not _rereads_in_process(loader) or "_get_iterator" in vars(loader):
        return
    get_iterator, save, load = loader._get_iterator, loader.state_dict, loader.load_state_dict

    def begin() -> Any:
        saved = loader.next_iter_state or {}
        streams = _Streams(saved.get(_SEEDS))
        iterator = streams.in_use()(get_iterator)()
        if not hasattr(iterator._dataset_fetcher.dataset_iter, "state_dict"):
            iterator._num_yielded = saved.get("_num_yielded", 0)
            fetch, position = iterator._next_data, iterator.state_dict
            iterator._next_data = streams.in_use()(fetch)
            iterator.state_dict = lambda: {**position(), _SEEDS: streams.seeds}
        return iterator

    def load_state_dict(state: dict[str, Any]) -> None:
        loader.next_iter_state = None
        load(state)

    loader._get_iterator, loader.load_state_dict = begin, load_state_dict
    # Its own would begin the epoch, before the script has seeded for it.
    loader.state_dict = lambda: (
        (loader.next_iter_state or {}) if loader._iterator is None else save()
    )
