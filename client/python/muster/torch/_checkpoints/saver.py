"""Decides when a State goes to its checkpoint, and who writes it, and reads it back."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.distributed as dist

from muster._agent import warn
from muster._watch import pause_watch
from muster.torch import _contents
from muster.torch._checkpoints import files
from muster.torch._checkpoints.files import Shards
from muster.torch._checkpoints.safe_load import Loader
from muster.torch._checkpoints.stop import Stop
from muster.torch._commits.last_commit import INITIAL, LastCommit
from muster.torch._commits.own import listed
from muster.torch._commits.records import Table
from muster.torch._group import Group, device
from muster.torch._packing import Packed, pack, unpack
from muster.torch._sharing.record_exchange import RecordExchange

DISK_TIMEOUT = 3600
# For the other ranks to exit too. Any that train on are held up for so long.
EXIT_TIMEOUT = 30


class Saver:
    def __init__(self, last: LastCommit, path: Path, every: int, is_trusting: bool) -> None:
        self._last, self.path, self.every = last, path, every
        self.loader = Loader(is_trusting)
        self.shards: Shards | None = None
        self.stop = Stop(self._save_for_stop)
        self.is_due = False
        self._is_saved = self._is_returning = False
        self._round = self._generation = 0

    def _own_values(self, with_loaders: bool) -> dict[str, Any]:
        own = self._last.own
        names = set(own.names()) - set(() if with_loaders else own.loaders())
        return {name: _contents.read_item(self._last.items[name]) for name in names}

    def allow_own_classes(self) -> None:
        """Of a State that has only just been built, as it would be in a new process."""
        kinds = self._last.snapshot.packed().kinds
        self.loader.allow(kinds | pack(self._own_values(with_loaders=False)).kinds)

    @contextlib.contextmanager
    def saving_at_stop(self) -> Iterator[None]:
        self._is_returning = False
        with self.stop.listening():
            try:
                yield
            finally:
                with self._last.changing():
                    self._is_returning = True

    def note_start(self, generation: int) -> None:
        # The rank that was to write the last checkpoint may have died at it.
        self._is_saved = self.is_due = False
        self._round, self._generation = self._last.count // self.every, generation

    def note_commit(self) -> None:
        self._is_saved = False
        self.is_due |= self._last.count // self.every > self._round

    def check_shared(self, packed: Packed) -> None:
        """Refuses now what could not be loaded when it matters."""
        if not self.loader.has_checked(packed.kinds):
            contents = unpack(packed)
            self._check({**contents["objects"], **contents["values"]})

    def check_rest(self) -> None:
        """The same, for what no snapshot has."""
        if self.loader.is_trusting:
            return
        self._check(self._own_values(with_loaders=True))
        if self.shards:
            self.check_shared(pack(self._last.read({})))
            self.loader.check(self.shards.pickled_parts())

    def _check(self, items: dict[str, Any]) -> None:
        self.loader.check({f"state.{name}": value for name, value in items.items()})

    def load(self) -> None:
        last, own = self._last, self._last.own.names()
        with pause_watch(DISK_TIMEOUT), last.changing():
            last.snapshot.give_up()
            contents = files.read(self.path, device(), self.loader)
            saved = contents.pop("ranks", None)
            if alike := [n for n in own if n in contents["objects"] or n in contents["values"]]:
                warn(f"{self.path} has only rank 0's {listed(alike)}, so all ranks get that")
            contents["values"] = {**_contents.read(last.items, own)["values"], **contents["values"]}
            last.adopt(pack(contents), saved and Table.from_disk(saved), INITIAL)

    def attach(self, shards: Shards) -> None:
        last = self._last
        # The rest of the state is only of use together with the shards of the same commit.
        with last.changing():
            self.shards, last.offer = shards, INITIAL
        last.gradients.include(shards.model, shards.optimizers)
        self.loader.allow(pack(shards.pickled_parts()).kinds)
        if last.shard_name:
            with pause_watch(DISK_TIMEOUT):
                shards.load(files.shard_folder(self.path, last.shard_name), self.loader)
            # Building the model has drawn from them.
            last.own.restore_streams(last.record)
        self._is_saved = True

    def detach(self) -> bool:
        """Returns whether there were shards."""
        with self._last.changing():
            was_sharded, self.shards = self.shards is not None, None
        self._last.gradients.exclude_sharded()
        return was_sharded

    def _contents(self) -> dict[str, Any]:
        assert self._last.table
        # Nothing has been checked if the function has made no commit.
        self.check_shared(self._last.snapshot.packed())
        return {**unpack(self._last.snapshot.packed()), "ranks": self._last.table.for_disk()}

    def save_if_new(self, record_exchange: RecordExchange) -> None:
        if not self._is_saved:
            self.save(record_exchange)

    def save(self, record_exchange: RecordExchange) -> None:
        group = Group.current
        if self.shards and group:
            with pause_watch(DISK_TIMEOUT):
                self._save_sharded(self.shards, group, record_exchange)
        elif (not group or group.rank == 0) and self._last.is_whole():
            with pause_watch(DISK_TIMEOUT), self._last.snapshot.lock:
                files.write(self.path, self._contents())
        self._is_saved, self.is_due, self._round = True, False, self._last.count // self.every

    def _save_sharded(self, shards: Shards, group: Group, record_exchange: RecordExchange) -> None:
        last = self._last
        # Always a new folder, so that the one that the checkpoint names stays whole.
        serials, records = record_exchange.enter(uuid.uuid4().hex[:8])
        assert records and last.table
        name = f"{last.count}-{serials[0]}"
        folder = files.shard_folder(self.path, name)
        shards.save(folder)
        group.confirm_results()
        last.shard_name = name
        if group.rank == 0:
            ranks = last.table.followed_by(records).for_disk()
            files.write(self.path, {**last.read({}), "ranks": ranks})
            files.remove_shards_before(folder, last.count)
        dist.barrier(group.control)

    def _save_for_stop(self) -> None:
        """On the stop's thread. Sharded state is saved by all ranks, at their next commit."""
        last = self._last

        def is_decided() -> bool:
            can_act = not self.shards and (last.offer < 0 or last.is_whole())
            can_act &= not last.awaits_records
            return can_act or self._is_returning or not self.stop.is_asked

        with last.snapshot.lock:
            last.snapshot.lock.wait_for(is_decided)
            self._save_alone()
            self.stop.end()

    def save_at_exit(self, record_exchange: RecordExchange, is_at_signal: bool) -> None:
        """The peers may train on, so it begins no collective unless they have said otherwise."""
        if self._is_saved:
            return
        if self.shards:
            self._save_shards_at_exit(record_exchange, is_at_signal or self.stop.is_asked)
            return
        with pause_watch(DISK_TIMEOUT), self._last.snapshot.lock:
            self._save_alone()

    def _save_shards_at_exit(self, record_exchange: RecordExchange, is_at_signal: bool) -> None:
        assert Group.current
        # Shards are saved as they are now, and a signal may have come anywhere in a step.
        is_at_commit = not (is_at_signal or self._last.gradients.has_moved_on())
        with pause_watch(DISK_TIMEOUT):
            can_save = Group.current.do_all_exit(is_at_commit, EXIT_TIMEOUT)
        if can_save:
            self.save(record_exchange)
        else:
            warn(
                "sys.exit() saves shards only if every rank calls it after a commit, and not in a "
                "signal handler; call state.save() before it, or return instead"
            )

    def _save_alone(self) -> None:
        last = self._last

        def is_newer() -> bool:
            # A rank that was cut off finds that the job has gone on without it. A peer's save of
            # the commit before is better than a late table.
            own = last.earlier if last.table and last.table.is_late else last.offer
            return last.is_whole() and files.commits_in(self.path, self.loader) < own

        if last.offer > 0 and last.is_whole():
            job = os.environ.get("TORCHELASTIC_RUN_ID") or os.getpid()
            occasion = f"{job} {self._generation} {last.offer}"
            with last.snapshot.reading_aside():
                has_written = files.write_once(self.path, self._contents(), occasion, is_newer)
            if has_written:
                warn(f"saved commit {last.offer} in {self.path}")

    def finish_stop(self) -> None:
        """Once the shards are saved."""
        if self.stop.is_asked:
            with self._last.changing():
                self.stop.end()
