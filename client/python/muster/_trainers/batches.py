"""Dividing what is left of an epoch among a new number of ranks."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Numbers = np.ndarray[Any, np.dtype[Any]]


@dataclass
class Batches:
    """Lists of samples' indices, in two arrays because an epoch can have many millions."""

    indices: Numbers
    sizes: Numbers

    @staticmethod
    def of(batches: Iterable[list[int]]) -> Batches:
        indices, sizes = array("q"), array("q")
        for batch in batches:
            indices.extend(batch)
            sizes.append(len(batch))
        return Batches(np.array(indices, np.int64), np.array(sizes, np.int64))

    @staticmethod
    def cut(indices: Numbers, size: int) -> Batches:
        return Batches(indices, np.minimum(size, np.arange(len(indices), 0, -size)))

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[list[int]]:
        for end, size in zip(np.cumsum(self.sizes), self.sizes):
            yield self.indices[end - size : end].tolist()

    def pick(self, numbers: Numbers) -> Batches:
        sizes = self.sizes[numbers]
        shifts = np.repeat(np.cumsum(self.sizes)[numbers] - np.cumsum(sizes), sizes)
        return Batches(self.indices[shifts + np.arange(len(shifts))], sizes)


def merge(used: Numbers, shares: list[Batches], taken: int) -> tuple[Numbers, Batches]:
    """The samples used and the batches left, once each rank has taken that many of its share.

    `used` came before the shares. The repeats that pad the last step are left out.
    """
    steps = np.concatenate([np.arange(len(share)) for share in shares])
    order = np.argsort(steps, kind="stable")
    batches = Batches(
        np.concatenate([share.indices for share in shares]),
        np.concatenate([share.sizes for share in shares]),
    ).pick(order)
    batch_of = np.repeat(np.arange(len(batches)), batches.sizes)
    step_of = steps[order][batch_of]

    is_first = np.zeros(len(used) + len(step_of), bool)
    is_first[np.unique(np.concatenate([used, batches.indices]), return_index=True)[1]] = True
    is_kept = is_first[len(used) :]
    # A sampler that repeats samples before the last step means to.
    if not is_kept[step_of < steps.max(initial=0)].all():
        is_kept[:] = True

    is_left = is_kept & (step_of >= taken)
    sizes = np.bincount(batch_of[is_left])
    left = Batches(batches.indices[is_left], sizes[sizes > 0])
    return np.concatenate([used, batches.indices[is_kept & ~is_left]]), left


def divide(batches: Batches, ranks: int, drop_last: bool) -> tuple[list[Batches], int]:
    """Equally many batches for each rank, and the number of last ranks that end with a filler.

    Late batches are halved to make up the last step. A filler repeats one sample, for a rank that
    would otherwise have none.
    """
    count, fillers = len(batches), 0
    if drop_last:
        count -= count % ranks
    elif count % ranks:
        early, late = batches.sizes[: -2 * ranks], batches.sizes[-2 * ranks :].tolist()
        count += -count % ranks
        while len(early) + len(late) < count and max(late) > 1:
            largest = len(late) - 1 - late[::-1].index(max(late))
            late[largest : largest + 1] = (late[largest] + 1) // 2, late[largest] // 2
        fillers = count - len(early) - len(late)
        batches = Batches(
            np.concatenate([batches.indices, np.resize(batches.indices[:fillers], fillers)]),
            np.concatenate([early, late + [1] * fillers]),
        )
    return [batches.pick(np.arange(rank, count, ranks)) for rank in range(ranks)], fillers
