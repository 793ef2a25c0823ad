"""Tells whether ranks train different weights, or only round the same ones differently."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from muster.torch import _contents
from muster.torch._commits.fingerprint import flattened

# Bounds the memory that it takes.
CHUNK_SIZE = 1 << 20
# A prime, so that no tensor's rows line up with the factors.
FACTOR_COUNT = 4093
# Mixed hardware rounds differently, which adds up to no more than this share of a tensor's norm.
ROUNDING = 1e-4

Sketch = list[list[float]]
"""For each tensor, a sum of all its values, and by how much rounding could change that."""


def _tensors(item: Any) -> Iterator[torch.Tensor]:
    for parameter in _contents.parameters(item):
        if isinstance(item, Optimizer):
            yield from filter(torch.is_tensor, item.state.get(parameter, {}).values())
        else:
            yield parameter


def _factors(device: torch.device) -> torch.Tensor:
    """Uneven ones, since the gradients of many layers add up to nothing. None is near zero."""
    mixed = torch.arange(FACTOR_COUNT, device=device).square() % FACTOR_COUNT
    period = (mixed % 2 - 0.5).float() * (1 + mixed.float() / FACTOR_COUNT)
    return period.repeat(CHUNK_SIZE // FACTOR_COUNT + 1)


def sketch(item: object) -> Sketch:
    pairs, factors_on = [], functools.cache(_factors)
    for flat in flattened(_tensors(item)):
        if flat.is_floating_point():
            sums, norms = [], []
            for chunk in flat.split(CHUNK_SIZE):
                values = chunk.float()
                sums.append((values * factors_on(flat.device)[: len(values)]).sum())
                norms.append(values.norm())
            margin = max(ROUNDING, 2 * torch.finfo(flat.dtype).eps) * torch.stack(norms).norm()
            pairs.append(torch.stack([torch.stack(sums).sum(), margin]))
    return [pair.tolist() for pair in pairs]


def _differs(one: Sketch, other: Sketch) -> bool:
    return len(one) != len(other) or any(abs(a - b) > m + n for (a, m), (b, n) in zip(one, other))


def differing_weights(ranks: Sequence[Mapping[str, Sketch]]) -> set[str]:
    return {
        name
        for name, first in ranks[0].items()
        if any(_differs(first, rank.get(name, [])) for rank in ranks[1:])
    }
