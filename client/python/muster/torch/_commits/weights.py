"""Tells whether ranks train different weights, or only round the same ones differently."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from muster.torch import _contents
from muster.torch._commits.fingerprint import flattened

SAMPLE_SIZE = 1024
# Mixed hardware rounds differently, which adds up to no more than this share of a tensor's norm.
ROUNDING = 1e-4

Sketch = list[list[float]]
"""For each tensor, a sum of a sample of it, and by how much rounding could change that."""


def _tensors(item: Any) -> Iterator[torch.Tensor]:
    for parameter in _contents.parameters(item):
        if isinstance(item, Optimizer):
            yield from filter(torch.is_tensor, item.state.get(parameter, {}).values())
        else:
            yield parameter


def sketch(item: object) -> Sketch:
    pairs = []
    for flat in flattened(_tensors(item)):
        if flat.is_floating_point():
            sample = flat[:: len(flat) // SAMPLE_SIZE + 1].float()
            # With uneven factors, since the gradients of many layers add up to nothing.
            factors = torch.arange(1, len(sample) + 1, device=sample.device).float().square().sin()
            margin = max(ROUNDING, 2 * torch.finfo(flat.dtype).eps) * sample.norm()
            pairs.append(torch.stack([(sample * factors).sum(), margin]))
    return [pair.tolist() for pair in pairs]


def _differs(one: Sketch, other: Sketch) -> bool:
    return len(one) != len(other) or any(abs(a - b) > m + n for (a, m), (b, n) in zip(one, other))


def differing_weights(ranks: Sequence[Mapping[str, Sketch]]) -> set[str]:
    return {
        name
        for name, first in ranks[0].items()
        if any(_differs(first, rank.get(name, [])) for rank in ranks[1:])
    }
