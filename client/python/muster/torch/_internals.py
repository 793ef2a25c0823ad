"""Every name of PyTorch's that is not public API."""

from __future__ import annotations

import torch
from torch.utils._pytree import tree_map_only

__all__ = ["tree_map_only", "version_of"]


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each in-place operation."""
    return tensor._version
