"""Reads the parts of a commit from whichever hosts have them."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from muster._cache import Cache, Commit
from muster.torch._group import device
from muster.torch._memory.layout import Place, index_size, read_index
from muster.torch._packing import Packed

# Enough for most indices.
_FIRST_READ = 1 << 18


class UnreadableError(RuntimeError):
    """Part of a commit is corrupt, gone or out of reach."""


class Part(NamedTuple):
    """What a rank puts in memory. When it is read, there is a Place for each tensor."""

    owner: object = None
    """Tells whose state this is, since a job may run several programs."""
    chunks: Any = None
    """Of sharded state."""
    owned: Any = ()
    """The keys of those chunks that no other rank owns."""
    rest: Any = None
    """In rank 0: the skeleton and tensors of a State's shared contents, and its Table."""
    commits: int = 0


def rest_of(part: Part, buffer: memoryview) -> Packed:
    """Its tensors are copies, on the kind of device that they came from."""

    def fetch(place: Place) -> torch.Tensor:
        return place.view(buffer).to(device() if place.was_on_gpu else "cpu", copy=True)

    return Packed(part.rest[0], list(map(fetch, part.rest[1])))


class Stored(NamedTuple):
    cache: Cache
    commit: Commit

    @contextlib.contextmanager
    def open(self, rank: int, spans: Iterable[tuple[int, int]]) -> Iterator[memoryview]:
        """Only those spans are valid, and no tensor that views them may outlast the block."""
        with contextlib.ExitStack() as stack:
            try:
                wanted = [span for span in spans if span[1]]
                buffer = stack.enter_context(self.cache.open(self.commit.id, rank, wanted))
            except OSError as error:
                if error.errno == errno.ECONNABORTED:
                    raise
                raise UnreadableError(error.strerror) from None
            yield buffer

    def _index(self, rank: int) -> bytes:
        with self.open(rank, [(0, _FIRST_READ)]) as buffer:
            if (size := index_size(buffer)) <= _FIRST_READ:
                return bytes(buffer[:size])
        with self.open(rank, [(0, size)]) as buffer:
            return bytes(buffer[:size])

    def part(self, rank: int) -> Part:
        part: Part = read_index(self._index(rank))
        return part
