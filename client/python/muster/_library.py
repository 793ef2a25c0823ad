"""Finds libmuster, and declares the part of muster.h that this package uses."""

from __future__ import annotations

import ctypes
import enum
import os
import shutil
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

SONAME = "libmuster.so.0"


@dataclass(frozen=True)
class View:
    """A rank's place in one generation."""

    generation: int
    rank: int
    world_size: int
    local_rank: int
    local_size: int
    node_rank: int
    node_count: int
    device: int
    """The CUDA index of this process's first GPU, or -1. Unlike the rest, it never changes."""
    store_address: str
    store_port: int
    cause: str
    """Why the generation is ending."""


class Reset(enum.IntEnum):
    NONE = 0
    PLANNED = 1
    URGENT = 2


class Stage(enum.IntEnum):
    ABORT = 0
    FINALIZE = 1
    HEALTH_CHECK = 2


class RawView(ctypes.Structure):
    _fields_ = (
        *((field.name, c_int if field.type == "int" else c_char_p) for field in fields(View)),
        ("variables", POINTER(c_char_p)),
    )

    def copy(self) -> View:
        values: list[Any] = [getattr(self, field.name) for field in fields(View)]
        values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
        return View(*values)

    def environment(self) -> Iterator[tuple[str, str]]:
        for variable in self.variables:
            if variable is None:
                return
            name, _, value = os.fsdecode(variable).partition("=")
            yield name, value


class RawShard(ctypes.Structure):
    _fields_ = (("commit", c_uint64), ("buffer", c_uint64), ("data", c_void_p), ("size", c_size_t))


class RawCopy(ctypes.Structure):
    _fields_ = (("is_safe", c_int), ("took_ms", c_int64))


class RawCommit(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("step", c_int64), ("world_size", c_int), ("is_suspect", c_int))


_NUMBERS = (POINTER(c_uint64), c_size_t)

RawHook = ctypes.CFUNCTYPE(c_void_p, POINTER(RawView), c_void_p)
RawCounter = ctypes.CFUNCTYPE(c_int64, c_void_p)

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "open": (c_int, POINTER(c_void_p)),
    "join": (c_int, c_void_p, POINTER(POINTER(RawView))),
    "poll": (c_int, c_void_p),
    "fail": (c_int, c_void_p, c_char_p, c_int),
    "is_lost_peer": (c_int, c_char_p),
    "exiting": (None, c_void_p),
    "keep_home_ranks": (c_int, c_void_p),
    "keep_size": (c_int, c_void_p, c_int),
    "add_hook": (c_int, c_void_p, c_int, RawHook, c_void_p, c_int64),
    "remove_hook": (None, c_void_p, RawHook, c_void_p),
    "set_return_timeout": (None, c_void_p, c_int64),
    "guard_begin": (c_int, c_void_p),
    "guard_end": (c_int, c_void_p),
    "barrier": (c_int, c_void_p, c_int64),
    "shard_begin": (c_int, c_void_p, c_uint32, c_int64, c_size_t, *_NUMBERS, POINTER(RawShard)),
    "shard_finish": (c_int, c_void_p, POINTER(RawShard), c_int),
    "shard_wait": (c_int, c_void_p, c_uint64, c_int64, POINTER(RawCopy)),
    "shard_open": (c_int, c_void_p, c_uint64, c_int, *_NUMBERS, POINTER(RawShard)),
    "shard_close": (None, c_void_p, POINTER(RawShard)),
    "commits_find": (c_int, c_void_p, POINTER(RawCommit), c_size_t),
    "commits_resumed": (c_int, c_void_p, c_uint64, c_int64, c_char_p),
    "heartbeat": (None, c_void_p, c_int64),
    "watch_pause": (None, c_void_p, c_int64),
    "watch_resume": (None, c_void_p),
    "set_progress": (None, c_void_p, RawCounter, c_void_p),
    "report_json": (c_int, c_void_p, c_char_p),
    "report_dataset": (c_int, c_void_p, c_char_p, c_char_p),
    "set_result": (c_int, c_void_p, c_char_p),
}


def own_prefix() -> Path:
    """Whatever installed this package put the program and libmuster, if any, under this folder."""
    folder = Path(__file__).absolute().parents[1]
    # PREFIX/lib/pythonX.Y/site-packages, unless it is the folder of `pip install --target`.
    return folder.parent.parent.parent if folder.name.endswith("-packages") else folder


def _libraries_under(prefix: Path) -> Iterator[str]:
    for folder in "client", "lib", "lib64", "lib/*-linux-*", "libexec/muster":
        yield from map(str, prefix.glob(f"{folder}/{SONAME}"))


def _candidates() -> Iterator[str]:
    if named := os.environ.get("MUSTER_LIBRARY"):
        yield named
        return
    yield from _libraries_under(own_prefix())
    yield SONAME
    if program := shutil.which("muster"):
        yield from _libraries_under(Path(program).resolve().parents[1])


def load() -> ctypes.CDLL:
    problem = None
    for candidate in _candidates():
        try:
            library = ctypes.CDLL(candidate)
        except OSError as error:
            problem = error
            continue
        for name, (result, *arguments) in _SIGNATURES.items():
            if not (function := getattr(library, f"muster_{name}", None)):
                raise OSError(f"{candidate} is older than this Python package; upgrade muster")
            function.restype, function.argtypes = result, arguments
        return library
    raise OSError(f"cannot load libmuster ({problem}); install it, or set MUSTER_LIBRARY to it")
