"""A rank's position in an epoch, for a loader that can say where it is.

Lightning saves only rank 0's state, and that is ahead of the last step by what it has prefetched.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from muster._trainers.peers import Peers
from muster._trainers.position import Position, Saved
from muster._trainers.rng_state import Generators


def has_state(loader: Any) -> bool:
    if not (hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")):
        return False
    # Otherwise a StatefulDataLoader only counts batches, and wrongly once it has resumed.
    return not hasattr(loader, "next_iter_state") or hasattr(loader.dataset, "state_dict")


def states_after_epoch(combined: Any) -> list[Any]:
    """Lightning does not read past a loader's length, so a StatefulDataLoader must be told."""
    key = "_iterator_finished"
    return [{**state, key: True} if key in state else state for state in combined._state_dicts()]


class LoaderPosition(Position):
    def __init__(self, loader: Any, peers: Peers, generators: Generators) -> None:
        super().__init__(peers, generators, None, getattr(loader, "batch_size", None))
        self._loader = loader
        # By the number of batches read.
        self._states: dict[int, Any] = {}

    def begin(self) -> None:
        super().begin()
        self._states = {}

    def reopen(self) -> None:
        super().reopen()
        if self._skipped in self._states:
            self._loader.load_state_dict(copy.deepcopy(self._states[self._skipped]))

    def watch(self, batches: Iterator[Any]) -> Iterator[Any]:
        def read() -> Iterator[Any]:
            count = self._skipped if self._skipped in self._states else 0
            # For catch_up() to skip, in place of those that the loader has.
            yield from range(count)
            for batch in batches:
                count += 1
                if count >= self._skipped:
                    self._states[count] = copy.deepcopy(self._loader.state_dict())
                yield batch

        return self.follow(read)

    def forget_before(self, taken: int) -> None:
        first = self._skipped + taken
        self._states = {count: state for count, state in self._states.items() if count >= first}

    def save(self, taken: int) -> Saved:
        saved = super().save(taken)
        return {**saved, "loader": self._states.get(saved["read"])}

    def resume(self, saved: list[Saved]) -> None:
        super().resume(saved)
        state = saved[self._peers.rank].get("loader") if self._is_divided_as(saved[0]) else None
        self._states = {} if state is None else {self._skipped: state}

    def resume_by_count(self, batches: int, ranks: int, batch_size: int | None) -> None:
        super().resume_by_count(batches, ranks, batch_size)
        self._states = {}
