"""Starts a generation: finds the newest commit, and gives each rank its part of it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from muster._agent import connect, warn
from muster._watch import pause_watch
from muster.torch._checkpoints.saver import DISK_TIMEOUT, Saver
from muster.torch._commits.last_commit import INITIAL, INVALID, LastCommit
from muster.torch._commits.local_numbers import Locals
from muster.torch._commits.own import listed, reseed_globals, this_process
from muster.torch._commits.records import (
    CHECKSUM,
    STREAM,
    VALUE,
    Owner,
    Record,
    Table,
    differing,
    names_in,
)
from muster.torch._group import Group
from muster.torch._memory.recovery import AFRESH, Recovery
from muster.torch._packing import pack
from muster.torch._sharing import transfer
from muster.torch._sharing.record_exchange import RecordExchange

# The coordinator stops a job of the wrong size at once, unless it is out of reach or too old.
RESTART_TIMEOUT = 60


class StateLostError(RuntimeError):
    """There is no whole state to go on from."""


class Summary(NamedTuple):
    """What a rank shows the others."""

    offer: int
    has_table: bool
    is_late: bool
    call: int
    owner: Owner
    checksums: Record

    def priority(self) -> tuple[int, bool, bool]:
        """Taking a step again is better than guessing at a record."""
        return self.offer - self.is_late, self.has_table, not self.is_late


class Sync:
    def __init__(
        self,
        last: LastCommit,
        saver: Saver | None,
        recovery: Recovery,
        group: Group,
        record_exchange: RecordExchange,
    ) -> None:
        self._last, self._saver, self._recovery = last, saver, recovery
        self._group, self._record_exchange = group, record_exchange
        self._has_loaded = False

    def run(self, call: int, variables: Locals) -> None:
        last, group = self._last, self._group
        last.own.note_initial_values()
        summaries, had_shards = self._exchange_summaries(call), bool(last.shard_name)
        is_whole = self._share(summaries, variables)
        if had_shards and not self._has_loaded:
            raise StateLostError(
                "the sharded state is lost, and there is no checkpoint yet, so this process is "
                "replaced by one that starts from the beginning; a lower checkpoint_every helps"
            )
        if not is_whole:
            raise StateLostError(
                "every rank's weights changed after its last commit, and there is no checkpoint; "
                "commit right after optimizer.step(), or give State copy=True or a checkpoint"
            )
        if not last.table:
            self._make_first_records()
            return
        index = self._choose_record(last.table, summaries)
        record = last.own.take_up(last.table, index, group.rank, group.size, last.count)
        with last.changing():
            last.record, last.index = record, index

    def _exchange_summaries(self, call: int) -> list[Summary]:
        last = self._last
        if last.offer < 0:
            last.table = None
        table = last.table
        checksums = {k: part for k, part in last.record.items() if k[0] == CHECKSUM and not table}
        facts = last.offer, bool(table), bool(table and table.is_late)
        summaries = self._record_exchange.exchange(Summary(*facts, call, this_process(), checksums))
        calls = [summary.call for summary in summaries]
        if min(calls) != max(calls):
            raise StateLostError(
                f"some ranks are in the script's elastic call {max(calls)} and others in call "
                f"{min(calls)}, so all must start again; a new process can only join the first "
                "call, so put every phase in one elastic function, and the phase in the State"
            )
        return summaries

    def _share(self, summaries: Sequence[Summary], variables: Locals) -> bool:
        """Returns whether there was a whole state to share."""
        last, group = self._last, self._group
        source = max(range(group.size), key=lambda rank: summaries[rank].priority())
        best = summaries[source]
        # Ranks that have made the same commit keep their own copies.
        lacking = {
            r for r, c in enumerate(summaries) if not c.has_table or c.priority() != best.priority()
        }
        lacking.discard(source)
        is_whole = True
        if group.rank == source:
            is_whole = best.offer >= 0 or self._start_afresh()
            if is_whole and not last.table and not self._has_loaded:
                _warn_of_overwriting(summaries, source)
            if lacking:
                header = is_whole, self._has_loaded, last.table, variables.for_peers()
                transfer.send(group, header, last.snapshot.packed() if is_whole else pack(None))
        elif group.rank in lacking:
            is_whole = self._receive(source, best.offer, variables)
        elif lacking:
            transfer.receive(group, source, None)
        return is_whole

    def _receive(self, source: int, offer: int, variables: Locals) -> bool:
        last = self._last
        with last.changing():
            spares = last.snapshot.give_up()
        try:
            header, packed = transfer.receive(self._group, source, spares)
        except BaseException:
            # The source may have died, and the State itself is still at this rank's last commit.
            last.capture()
            raise
        is_whole, self._has_loaded, table, numbers = header
        variables.adopt(numbers)
        if is_whole:
            last.adopt(packed, table, max(offer, INITIAL))
        return bool(is_whole)

    def _start_afresh(self) -> bool:
        """Returns whether there is anything to start from."""
        last, saver, recovery = self._last, self._saver, self._recovery
        is_reset = self._group.generation > 0
        lost = "NO SURVIVING RANK HOLDS THE TRAINING STATE; " if is_reset else ""
        on_disk = saver if saver and saver.path.exists() else None
        with pause_watch(DISK_TIMEOUT):
            is_in_memory = is_reset and recovery.restore(on_disk.is_later_than if on_disk else None)
        self._has_loaded = is_in_memory or bool(on_disk)
        if is_in_memory:
            # Shards may yet turn out to be unreadable.
            if not last.shard_name:
                recovery.announce(f"{lost}resuming from commit {last.count} in memory")
        elif on_disk:
            on_disk.load()
            lost = "" if last.shard_name else lost
            recovery.announce(f"{lost}resuming from commit {last.count} in {on_disk.path}")
        elif last.offer == INVALID and not last.shard_name:
            return False
        elif lost:
            lack = f"{saver.path} does not exist" if saver else "State has no checkpoint"
            recovery.why_not = " and ".join(filter(None, [lack, recovery.why_not]))
            # Also so that the next processes are not offered what this one could not read.
            recovery.announce(lost + AFRESH)
        return last.offer != INVALID or self._has_loaded

    def _make_first_records(self) -> None:
        last = self._last
        if self._has_loaded:
            reseed_globals(last.count)
        else:
            last.own.restore(last.record, with_loaders=True)
        records = self._record_exchange.enter(None).records
        assert records
        last.keep(None, records, self._group.rank)

    def _restart_at(self, size: int, names: Sequence[str]) -> None:
        """In new processes, since the top of the script has built its loaders for this size."""
        if agent := connect():
            agent.keep_size(size)
            ends_at = time.monotonic() + RESTART_TIMEOUT
            while time.monotonic() < ends_at:
                self._group.is_asked_to_leave()
                time.sleep(0.05)
        raise StateLostError(
            f"{listed(names)} is from {size} ranks, and there are {self._group.size}; run it at "
            "that size, or say how to redistribute it with muster.torch.PerRank(value, merge=...)"
        )

    def _choose_record(self, table: Table, summaries: Sequence[Summary]) -> int | None:
        """Also says, or refuses, whatever does not carry over."""
        own, group = self._last.own, self._group
        saved = {name for record in table.records for name in names_in(record, VALUE)}
        is_resize = group.size != len(table.records)
        fixed = [name for name in own.fixed() if name in saved]
        if is_resize and fixed:
            self._restart_at(len(table.records), fixed)
        if is_resize and group.rank == 0 and (unmarked := saved - set(own.merges)):
            warn(
                f"{listed(list(unmarked))} differs between ranks; at a resize the values of ranks "
                "that leave are lost, and new ranks get a copy; to merge it instead, wrap it in "
                "muster.torch.PerRank(value, merge=...)"
            )
        index = table.assign([summary.owner for summary in summaries])[group.rank]
        if index is None:
            return None
        home, theirs = this_process().home_rank, table.owner(index).home_rank
        if home != theirs and (loaders := [name for name in fixed if name in own.loaders()]):
            raise StateLostError(
                f"this process began as rank {home}, and would go on with {listed(loaders)} of "
                f"rank {theirs}; upgrade the coordinator and the agents if they are older"
            )
        if table.is_late and saved and not names_in(table.records[index], STREAM):
            warn(
                f"a rank was lost within a commit that has no copy, so {listed(list(saved))} is "
                "one commit old here; copy=True avoids that"
            )
        return index


def _warn_of_overwriting(summaries: Sequence[Summary], source: int) -> None:
    if names := differing([summary.checksums for summary in summaries], CHECKSUM):
        warn(
            f"{listed(list(names))} began differently in different ranks, and all get rank "
            f"{source}'s; if each is to have its own, wrap it in muster.torch.PerRank"
        )
