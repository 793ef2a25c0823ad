"""Decides when a State goes to its checkpoint, and who writes it, and reads it back."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muster._agent import warn
from muster._watch import pause_watch
from muster.torch import _contents
from muster.torch._checkpoints import files
from muster.torch._checkpoints.safe_load import Loader
from muster.torch._checkpoints.stop import Stop
from muster.torch._commits.last_commit import INITIAL, LastCommit
from muster.torch._commits.own import listed
from muster.torch._commits.records import Table
from muster.torch._group import Group, device
from muster.torch._memory.stored import Part, Stored
from muster.torch._packing import Packed, pack, unpack
from muster.torch._sharing.record_exchange import RecordExchange
from muster.torch._threads import in_background

if TYPE_CHECKING:
    from muster.torch._shards.folder import Folder
    from muster.torch._shards.sharded import Sharded

DISK_TIMEOUT = 3600
# For the other ranks to exit too. Any that train on are held up for so long.
EXIT_TIMEOUT = 30


class Saver:
    def __init__(self, last: LastCommit, path: Path, every: int, is_trusting: bool) -> None:
        self._last, self.path, self.every = last, path, every
        self.loader = Loader(is_trusting)
        self.shards: Sharded | None = None
        self._writing: Future[None] | None = None
        self._unconfirmed: Folder | None = None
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
                self._await_writing()
                with self._last.changing():
                    self._is_returning = True

    def note_start(self, generation: int) -> None:
        # The rank that was to write the last checkpoint may have died at it.
        self._is_saved = self.is_due = False
        self._unconfirmed = None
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
            self.loader.check(self.shards.objects.pickled_parts())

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

    def is_later_than(self, part: Part) -> bool:
        """Whether the checkpoint is from after a commit in memory."""
        try:
            if part.chunks:
                return files.has_later(self.path, part.commits, self.loader)
            return files.commits_in(self.path, self.loader) > part.commits
        except ValueError:  # It is damaged, and memory is not.
            return False

    def attach(self, shards: Sharded) -> None:
        last, objects = self._last, shards.objects
        # The rest of the state is only of use together with the shards of the same commit.
        with last.changing():
            self.shards, last.offer = shards, INITIAL
        last.gradients.include(objects.model, objects.optimizers)
        self.loader.allow(pack(objects.pickled_parts()).kinds)
        self._is_saved = True

    def note_behind(self, commits: int) -> None:
        """The shards have come from memory, and those on the disk are from that commit."""
        self._is_saved, self._round = False, commits // self.every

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

    def _is_whole_alone(self) -> bool:
        """Whether the snapshot makes a checkpoint with no more shards than the disk has."""
        last = self._last
        if not last.is_whole():
            return False
        if not last.shard_name:
            return True
        is_named = unpack(last.snapshot.packed())["shards"] == last.shard_name
        return is_named and files.is_whole(files.shard_folder(self.path, last.shard_name))

    def _note_saved(self) -> None:
        self._is_saved, self.is_due, self._round = True, False, self._last.count // self.every

    def save_if_new(self, record_exchange: RecordExchange) -> None:
        if not self._is_saved:
            self.save(record_exchange)
        elif self._unconfirmed and Group.current:
            self._finish_writing(Group.current)

    def save(self, record_exchange: RecordExchange) -> None:
        group = Group.current
        if self.shards and group:
            part, name = self.shards.capture(record_exchange)
            group.confirm_results()
            self.begin_writing(part, name, None, group)
            self._finish_writing(group)
        elif (not group or group.rank == 0) and self._is_whole_alone():
            with pause_watch(DISK_TIMEOUT), self._last.snapshot.lock:
                files.write(self.path, self._contents())
        self._note_saved()

    def folder(self, name: str) -> Folder:
        from muster.torch._shards.folder import Folder

        return Folder(self.path, name, self.loader)

    def begin_writing(self, part: Part, name: str, stored: Stored | None, group: Group) -> None:
        """In the background, if this rank's part of the shards is `stored` in memory."""
        folder = self.folder(name)
        with pause_watch(DISK_TIMEOUT):
            self._end_writing()
            if stored:
                write = folder.prepare_writing(stored, group.rank)
                self._writing = in_background("muster-checkpoint", write)
            else:
                folder.write_part(part, group.rank, group.size)
        self._last.shard_name, self._unconfirmed = name, folder
        self._note_saved()

    def save_stored(self, stored: Stored, group: Group) -> None:
        """A collective, for shards that were restored to no objects."""
        # The commit's own folder may be the checkpoint, or half written.
        self._last.shard_name = f"{self._last.shard_name}-{group.generation}"
        folder = self.folder(self._last.shard_name)
        with pause_watch(DISK_TIMEOUT):
            self._end_writing()
            for rank in range(group.rank, stored.commit.world_size, group.size):
                folder.prepare_writing(stored, rank)()

    def _await_writing(self) -> None:
        if writing := self._writing:
            wait([writing])

    def _end_writing(self) -> None:
        """Raises the write's error."""
        if writing := self._writing:
            wait([writing])
            self._writing = None
            writing.result()

    def is_writing(self) -> bool:
        """Raises the error of a write that has failed."""
        if self._writing and self._writing.done():
            self._end_writing()
        return self._writing is not None

    def confirm(self, group: Group) -> None:
        """Once no rank is writing."""
        folder, self._unconfirmed = self._unconfirmed, None
        if folder and group.rank == 0:
            folder.confirm(group.size)

    def _finish_writing(self, group: Group) -> None:
        with pause_watch(DISK_TIMEOUT):
            self._end_writing()
            group.highest(0)
            self.confirm(group)

    def _save_for_stop(self) -> None:
        """On the stop's thread. Sharded state is saved by all ranks, at their next commit."""
        last = self._last

        def is_decided() -> bool:
            can_act = not self.shards and (last.offer < 0 or last.is_whole())
            can_act &= not last.awaits_records
            return can_act or self._is_returning or not self.stop.is_asked

        with last.snapshot.lock:
            last.snapshot.lock.wait_for(is_decided)
            self._await_writing()
            self._save_alone()
            self.stop.end()

    def save_at_exit(self, record_exchange: RecordExchange, is_at_signal: bool) -> None:
        """The peers may train on, so it begins no collective unless they have said otherwise."""
        if self._is_saved:
            with pause_watch(DISK_TIMEOUT):
                self._end_writing()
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

        if last.offer > 0 and self._is_whole_alone():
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
