"""Commits in the agent's memory. muster.h describes each call."""

from __future__ import annotations

import contextlib
import ctypes
import errno
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from muster import _agent
from muster._library import RawCommit, RawCopy, RawShard

_OFFERED_MAX = 4


@dataclass(frozen=True)
class Shard:
    commit: int
    buffer: int
    """The same number is the same mapping, at the same address."""
    data: memoryview


@dataclass(frozen=True)
class Copy:
    is_safe: bool
    seconds: float


@dataclass(frozen=True)
class Commit:
    id: int
    step: int
    world_size: int
    is_suspect: bool


@dataclass(frozen=True)
class Offer:
    commits: list[Commit]
    """The newest first."""
    reason: str
    """Why there are none."""
    is_stale: bool = False
    """This rank has made commits since, perhaps in an earlier program."""


def _view(raw: RawShard) -> memoryview:
    return memoryview((ctypes.c_ubyte * raw.size).from_address(raw.data)).cast("B")


def _numbers(values: Iterable[int]) -> ctypes.Array[ctypes.c_uint64]:
    listed = list(values)
    return (ctypes.c_uint64 * len(listed))(*listed)


class Cache:
    def __init__(self, agent: _agent.Agent) -> None:
        self._call = agent.call

    def begin(self, number: int, step: int, size: int, keep: Iterable[int] = ()) -> Shard:
        raw, kept = RawShard(), _numbers(set(keep) - {0})
        self._call("shard_begin", number, step, size, kept, len(kept), raw)
        return Shard(raw.commit, raw.buffer, _view(raw))

    def finish(self, shard: Shard, copy: bool = True) -> None:
        self._call("shard_finish", RawShard(shard.commit), copy)

    def wait(self, commit: int, timeout: float | None) -> Copy | None:
        """None while the copy is under way."""
        raw = RawCopy()
        try:
            self._call("shard_wait", commit, _agent.milliseconds(timeout), raw)
        except TimeoutError:
            return None
        return Copy(bool(raw.is_safe), raw.took_ms / 1000)

    def find(self) -> Offer:
        raw = (RawCommit * _OFFERED_MAX)()
        try:
            count = self._call("commits_find", raw, len(raw))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTSUP, errno.ESTALE):
                raise
            return Offer([], error.strerror or "", error.errno == errno.ESTALE)
        return Offer(
            [Commit(c.id, c.step, c.world_size, bool(c.is_suspect)) for c in raw[:count]], ""
        )

    @contextlib.contextmanager
    def open(
        self, commit: int, rank: int, ranges: Iterable[tuple[int, int]]
    ) -> Iterator[memoryview]:
        """The whole shard, of which only the ranges, as offset and length, are valid."""
        raw, numbers = RawShard(), _numbers(number for pair in ranges for number in pair)
        self._call("shard_open", commit, rank, numbers, len(numbers) // 2, raw)
        try:
            yield _view(raw)
        finally:
            self._call("shard_close", raw)

    def resumed(self, commit: int, step: int, why: str = "") -> None:
        self._call("commits_resumed", commit, step, why.encode(errors="backslashreplace"))


def connect() -> Cache | None:
    agent = _agent.connect()
    return Cache(agent) if agent else None
