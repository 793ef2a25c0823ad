"""Makes the state of a streaming dataset of the `datasets` package say exactly where it is.

That state leaves out the shuffle buffer, which is too large to keep at every commit. So the stream
is shuffled in segments, each ending with an empty buffer, and a resume reads one segment again.
"""

from __future__ import annotations

import copy
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from muster._agent import warn

BUFFERS_PER_SEGMENT = 32


def is_streaming_dataset(value: object) -> bool:
    module = sys.modules.get("datasets.iterable_dataset")
    return module is not None and isinstance(value, module.IterableDataset)


def make_exact() -> None:
    """For the whole process, since a script's own dataset may hide such a one in it."""
    if "datasets.iterable_dataset" in sys.modules:
        _override()


class _Segment:
    """What a shuffle takes for its source: the next so many rows of the real one."""

    def __init__(self, source: Iterator[Any], rows: int, is_arrow: bool) -> None:
        self._source, self._is_arrow = source, is_arrow
        self.rows_left = rows

    def __iter__(self) -> Iterator[Any]:
        while self.rows_left > 0 and (item := next(self._source, None)):
            self.rows_left -= len(item[1]) if self._is_arrow else 1
            yield item

    iter_arrow = __iter__


def _init_state(shuffle: Any) -> Any:
    """The source's state where the segment began, and one more key, so that old states load."""
    source = copy.deepcopy(shuffle.ex_iterable._init_state_dict())
    # The source may be a shuffle too.
    shuffle._state_dict = {**source, f"shuffle_{len(source)}": {"segment": 0, "yielded": 0}}
    return shuffle._state_dict


def _in_segments(original: Callable[[Any], Iterator[Any]], is_arrow: bool) -> Callable[..., Any]:
    def iterate(shuffle: Any) -> Iterator[Any]:
        import numpy as np

        state, source = shuffle._state_dict or _init_state(copy.copy(shuffle)), shuffle.ex_iterable
        key = f"shuffle_{len(state) - 1}"
        position = state[key]
        source.load_state_dict({name: part for name, part in state.items() if name != key})
        items = source.iter_arrow() if is_arrow else iter(source)
        seed = copy.deepcopy(shuffle.generator).integers(1 << 63)
        while True:
            part = copy.copy(shuffle)
            part.ex_iterable = _Segment(items, BUFFERS_PER_SEGMENT * shuffle.buffer_size, is_arrow)
            if position["segment"]:
                part.generator = np.random.default_rng([seed, position["segment"]])
            for item in islice(original(part), position["yielded"], None):
                position["yielded"] += 1
                yield item
            if part.ex_iterable.rows_left > 0:
                return
            state.update(source.state_dict())
            position.update(segment=position["segment"] + 1, yielded=0)

    return iterate


def _resuming_once(original: Callable[[Any], Iterator[Any]]) -> Callable[..., Any]:
    """A loaded state would also cut every later epoch short, unless the script calls set_epoch."""

    def read(dataset: Any, start: Any) -> Iterator[Any]:
        samples = original(dataset)
        dataset._starting_state_dict = start
        first = list(islice(samples, 1))
        dataset._starting_state_dict = None
        yield from first
        yield from samples

    def iterate(dataset: Any) -> Iterator[Any]:
        start, dataset._starting_state_dict = dataset._starting_state_dict, None
        # Until the first sample, it would otherwise be that of the iteration before.
        dataset._state_dict = start or {}
        return read(dataset, start)

    return iterate


def _without_a_worker_s_state(original: Callable[..., Any]) -> Callable[..., Any]:
    """That state fits only the worker's shards, which are picked, and given it, after this."""

    def prepare(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        from torch.utils.data import get_worker_info

        start = dataset._starting_state_dict
        dataset._starting_state_dict = None if get_worker_info() else start
        try:
            return original(dataset, *args, **kwargs)
        finally:
            dataset._starting_state_dict = start

    return prepare


class _OverridesWhenLoaded:
    """Goes with a dataset to a loader's worker that is not forked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _override, ()


@functools.cache
def _override() -> None:
    module = importlib.import_module("datasets.iterable_dataset")
    try:
        dataset, shuffle = module.IterableDataset, module.BufferShuffledExamplesIterable
        prepare = dataset._prepare_ex_iterable_for_iteration
        get_state, load = dataset.__getstate__, module._BaseExamplesIterable.load_state_dict
    except AttributeError:
        warn("this version of datasets may lose a stream's samples at a reset; use datasets 5.2")
        return
    dataset.__iter__ = _resuming_once(dataset.__iter__)
    dataset._prepare_ex_iterable_for_iteration = _without_a_worker_s_state(prepare)
    dataset.__getstate__ = lambda self: {**get_state(self), "_muster": _OverridesWhenLoaded()}
    shuffle._init_state_dict = _init_state
    # Its own warns that the buffer is lost.
    shuffle.load_state_dict = load
    shuffle.__iter__ = _in_segments(shuffle.__iter__, is_arrow=False)
    if hasattr(shuffle, "_iter_arrow"):
        shuffle._iter_arrow = _in_segments(shuffle._iter_arrow, is_arrow=True)
