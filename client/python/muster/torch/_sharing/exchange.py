"""Gives every rank the value of every other, usually in one collective."""

from __future__ import annotations

import pickle
import struct
from typing import TypeVar

import torch
import torch.distributed as dist

from muster.torch._group import Group

T = TypeVar("T")

_LENGTH = struct.Struct("q")
_LEAST_BYTES = 1024


class Exchange:
    """Every rank of a generation makes one, and calls it at the same points."""

    def __init__(self, group: Group | None) -> None:
        self._group = group
        # Gloo needs equal sizes. The last round's longest is a good guess at the next one's.
        self._room = _LEAST_BYTES

    def __call__(self, value: T) -> list[T]:
        if not self._group or self._group.size == 1:
            return [value]
        body = pickle.dumps(value, protocol=4)
        message = _LENGTH.pack(len(body)) + body
        while True:
            rows = self._gather(self._group, message)
            longest = _LENGTH.size + max(_LENGTH.unpack_from(row)[0] for row in rows)
            is_whole = longest <= self._room
            self._room = max(longest + longest // 8, _LEAST_BYTES)
            if is_whole:
                return [pickle.loads(row[_LENGTH.size :]) for row in rows]

    def _gather(self, group: Group, message: bytes) -> list[memoryview]:
        room = self._room
        own, everyone = bytearray(message[:room].ljust(room, b"\0")), bytearray(room * group.size)
        rows = torch.frombuffer(everyone, dtype=torch.uint8).split(room)
        dist.all_gather(list(rows), torch.frombuffer(own, dtype=torch.uint8), group.control)
        return [memoryview(everyone)[at : at + room] for at in range(0, len(everyone), room)]
