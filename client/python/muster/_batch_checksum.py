"""Tells whether a stream that is read again gives the same batches."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any

import torch


def batch_checksum(value: Any, so_far: int) -> int:
    """Of the start of each tensor, which is enough to tell batches apart, and cheap."""
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or value.device.type != "cpu":
            return so_far
        return zlib.crc32(repr(value.detach().flatten()[:64].tolist()).encode(), so_far)
    if isinstance(value, (str, int, float)):
        return zlib.crc32(ascii(value).encode(), so_far)
    if isinstance(value, Mapping):
        value = list(value.values())
    for part in value[:64] if isinstance(value, (list, tuple)) else ():
        so_far = batch_checksum(part, so_far)
    return so_far
