"""Dividing the rest of an epoch, for every small count of samples and of ranks."""

import itertools

import numpy as np
import pytest
from muster._trainers.batches import Batches, divide, merge

NONE = np.zeros(0, np.int64)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_fillers_come_only_where_the_samples_are_too_few(size):
    for samples, ranks in itertools.product(range(45), range(1, 8)):
        shares, fillers = divide(Batches.cut(np.arange(samples), size), ranks, drop_last=False)
        steps = -(-samples // (size * ranks))
        assert [len(share) for share in shares] == [steps] * ranks
        assert all(1 <= len(batch) <= size for share in shares for batch in share)
        assert fillers == max(0, steps * ranks - samples), (samples, ranks)
        real = [
            list(share)[: steps - (rank >= ranks - fillers)] for rank, share in enumerate(shares)
        ]
        assert sorted(i for share in real for batch in share for i in batch) == [*range(samples)]

        for taken in range(steps):
            used, left = merge(NONE, shares, taken)
            assert [*used, *left.indices] == [*range(samples)]
            assert len(used) == sum(len(batch) for share in shares for batch in [*share][:taken])


def test_repeats_that_a_sampler_means_are_kept():
    shares = [Batches.of([[1, 1], [2, 1], [3, 1]]), Batches.of([[1, 4], [4, 5], [1, 1]])]
    used, left = merge(NONE, shares, 1)
    assert (used.tolist(), list(left)) == ([1, 1, 1, 4], [[2, 1], [4, 5], [3, 1], [1, 1]])
