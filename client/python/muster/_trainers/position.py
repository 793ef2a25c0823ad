"""A rank's position in an epoch, for data that can only be read again from its start."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, Callable

from muster._agent import warn
from muster._batch_checksum import batch_checksum
from muster._trainers import kept_size
from muster._trainers.peers import Peers
from muster._trainers.rng_state import Generators, States

Saved = dict[str, Any]


def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError):
        return None


def warn_inexact(peers: Peers, reason: str) -> None:
    if peers.rank == 0:
        warn(f"the rest of this epoch may repeat or skip samples: {reason}")


def refuse_inexact(reason: str, is_allowed: bool) -> None:
    text = f"a resumed job may repeat or skip samples: {reason}"
    if not is_allowed:
        raise RuntimeError(
            f"{text}; to go on all the same, use MusterCallback(allow_inexact_resize=True)"
        )
    warn(text)


class Position:
    """Counts the batches read, and resumes by reading that many again.

    The data is read in `readers` parts, by default one for each rank. Where it is read whole and
    then divided, the ranks' next batches take `reads` of those that are read.
    """

    why_a_resize_is_inexact = "each rank reads its own part of the data"

    def __init__(
        self,
        peers: Peers,
        generators: Generators,
        length: int | None,
        batch_size: int | None,
        readers: int | None = None,
        reads: int = 1,
    ) -> None:
        self._peers, self._generators = peers, generators
        self._length, self._batch_size = length, batch_size
        self._readers, self._reads = readers or peers.size, reads
        self.is_resizable = readers == 1
        self.allows_inexact_resize = False
        # From the first resize on, a last step is not padded.
        self.is_resized = False
        self._start: States = {}
        self._skipped = 0
        self._open: Callable[[], Iterator[Any]] = lambda: iter(())
        self._source: Iterator[Any] | None = None

    @property
    def done(self) -> int:
        """The batches that an epoch at this size would have behind it, at the resumed position."""
        return self._skipped // self._reads

    @property
    def left(self) -> int | None:
        """This rank's batches from the resumed position on."""
        if self._length is None:
            return None
        return max(0, -((self._skipped - self._length) // self._reads))

    def is_filler(self, taken: int) -> bool:
        """Whether the batch after those taken only keeps this rank in step with the others."""
        return False

    def keep_size_if_needed(self) -> None:
        """Once training is about to begin."""
        if not (self.is_resizable or self.allows_inexact_resize):
            kept_size.keep(self._peers, self.why_a_resize_is_inexact)

    def _refuse_resize(self, saved: list[Saved], reason: str) -> None:
        if len(saved) != self._peers.size and not self.allows_inexact_resize:
            kept_size.restart_at(len(saved), self._peers, reason)

    def begin(self) -> None:
        """Before the loader is iterated for a new epoch."""
        self._start, self._skipped = self._generators.save(), 0

    def reopen(self) -> None:
        """In place of begin() after resume(). The caller puts the generators back afterwards."""
        self._generators.load(self._start)

    def follow(self, open_source: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Opens nothing until it is read, since a DataLoader makes iterators that it never uses."""
        self._open, self._source = open_source, None

        def read() -> Iterator[Any]:
            yield from self.catch_up()

        return read()

    def catch_up(self) -> Iterator[Any]:
        if self._source is None:
            self._source = self._open()
            deque(islice(self._source, self._skipped), maxlen=0)
        return self._source

    def save(self, taken: int) -> Saved:
        """`taken` counts the batches trained on since begin() or resume()."""
        return {
            "start": self._start,
            "read": self._skipped + taken * self._reads,
            "readers": self._readers,
            "batch_size": self._batch_size,
        }

    def _is_divided_as(self, saved: Saved) -> bool:
        return bool((saved["readers"], saved["batch_size"]) == (self._readers, self._batch_size))

    def resume(self, saved: list[Saved]) -> None:
        """`saved` has an entry for each rank of the size that saved it."""
        rank, old = self._peers.rank, saved[0]
        is_in_parts = max(old["readers"], self._readers) > 1
        if old["read"] and (is_in_parts or not self.is_resizable):
            self._refuse_resize(saved, self.why_a_resize_is_inexact)
        if self._readers == 1:
            self._start = old["start"]
        else:
            self._start = saved[rank]["start"] if rank < len(saved) else self._generators.save()
        if self._is_divided_as(old):
            self._skipped = old["read"]
            return
        samples = old["read"] * old["readers"] * (old["batch_size"] or 1)
        self._skipped, over = divmod(samples, self._readers * (self._batch_size or 1))
        if is_in_parts:
            warn_inexact(self._peers, self.why_a_resize_is_inexact)
        elif over:
            warn_inexact(self._peers, "the batch size has changed")

    def resume_by_count(self, batches: int, ranks: int, batch_size: int | None) -> None:
        """For a checkpoint that tells only how many batches each of its ranks had taken."""
        self._start = self._start or self._generators.save()
        if ranks == self._peers.size:
            self._skipped = batches * self._reads
        else:
            samples = batches * ranks * (batch_size or 1)
            self._skipped = samples // (self._readers * (self._batch_size or 1))


class StreamPosition(Position):
    """Also checks that the batches read again are those that were trained on."""

    _expected: int | None = None
    _sums: dict[int, int]

    def begin(self) -> None:
        super().begin()
        self._generators.streams_begun += 1
        self._expected, self._sums = None, {}

    def watch(self, batches: Iterator[Any]) -> Iterator[Any]:
        return self.follow(lambda: self._sum(batches))

    def _sum(self, batches: Iterator[Any]) -> Iterator[Any]:
        count, total = 0, 0
        for batch in self._generators.read_apart(batches):
            count, total = count + 1, batch_checksum(batch, total)
            # The frameworks read ahead of what they have trained on.
            self._sums[count] = total
            self._sums.pop(count - 1024 * self._reads, None)
            if count == self._skipped and self._expected not in (None, total):
                refuse_inexact(
                    "the data did not come again as it did before the checkpoint; seed its order "
                    "by the epoch alone",
                    self.allows_inexact_resize,
                )
            yield batch

    def save(self, taken: int) -> Saved:
        saved = super().save(taken)
        checksum = self._sums.get(saved["read"], self._expected)
        return {**saved, "checksum": checksum, "streams_begun": self._generators.streams_begun}

    def resume(self, saved: list[Saved]) -> None:
        super().resume(saved)
        rank, self._sums = self._peers.rank, {}
        self._generators.streams_begun = saved[0].get("streams_begun", 0)
        is_comparable = self._is_divided_as(saved[0]) and rank < len(saved)
        self._expected = saved[rank].get("checksum") if is_comparable else None

    def resume_by_count(self, batches: int, ranks: int, batch_size: int | None) -> None:
        super().resume_by_count(batches, ranks, batch_size)
        self._expected, self._sums = None, {}
