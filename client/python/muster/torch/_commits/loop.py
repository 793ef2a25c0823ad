"""Tells what an elastic function does only as it begins from what it may do after a commit."""

from __future__ import annotations

import dis
import functools
import inspect
import zlib
from types import CodeType

Part = tuple[int, int, int]
"""A checksum of a function's code, and the first and last offsets of a part of it."""


def _places(code: CodeType | None) -> list[tuple[CodeType, int]]:
    """Of the calls that lead here from that code, the latest first."""
    frame, places = inspect.currentframe(), []
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("muster."):
            places.append((frame.f_code, frame.f_lasti))
        if frame.f_code is code:
            return places
        frame = frame.f_back
    return []


def _jumps(code: CodeType) -> list[tuple[int, int]]:
    opcodes = {*dis.hasjrel, *dis.hasjabs}
    return [(s.offset, s.argval) for s in dis.get_instructions(code) if s.opcode in opcodes]


@functools.cache
def _ahead_of(code: CodeType, offset: int) -> Part:
    for source, target in reversed(_jumps(code)):
        if source >= offset:
            offset = min(offset, target)
    return zlib.crc32(code.co_code), 0, offset - 1


@functools.cache
def _loop_around(code: CodeType, offset: int) -> Part | None:
    around = [(source, target) for source, target in _jumps(code) if target <= offset <= source]
    return (zlib.crc32(code.co_code), around[0][1], around[0][0]) if around else None


def parts_around_commit(code: CodeType | None) -> tuple[Part | None, Part | None]:
    """The part of that function that cannot follow this commit, and the innermost loop round it."""
    if not (places := _places(code)):
        return None, None
    return _ahead_of(*places[-1]), next(filter(None, (_loop_around(*p) for p in places)), None)


def is_within(part: Part | None, code: CodeType | None) -> bool:
    return part is not None and any(
        part[1] <= offset <= part[2] and zlib.crc32(each.co_code) == part[0]
        for each, offset in _places(code)
    )
