"""Tells what an elastic function does only as it begins from what it may do after a commit."""

from __future__ import annotations

import dis
import functools
import inspect
import zlib
from types import CodeType

Loop = tuple[int, int]
"""A checksum of the function's code, and the lowest offset in it that can follow a commit."""


def _offset_in(code: CodeType | None) -> int | None:
    frame = inspect.currentframe()
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame.f_lasti if frame else None


@functools.cache
def _loop_around(code: CodeType, offset: int) -> Loop:
    for step in reversed(list(dis.get_instructions(code))):
        if step.offset >= offset and step.opcode in (*dis.hasjrel, *dis.hasjabs):
            offset = min(offset, step.argval)
    return zlib.crc32(code.co_code), offset


def current_loop(code: CodeType | None) -> Loop | None:
    offset = _offset_in(code)
    return None if code is None or offset is None else _loop_around(code, offset)


def is_ahead_of(loop: Loop | None, code: CodeType | None) -> bool:
    """Whether the function is now where it could never have come after that commit."""
    offset = _offset_in(code)
    if loop is None or code is None or offset is None:
        return False
    return zlib.crc32(code.co_code) == loop[0] and offset < loop[1]
