"""One generation's sharded state, as parts of commits. Every call is a collective."""

from __future__ import annotations

import uuid

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

from muster.torch._commits.last_commit import LastCommit
from muster.torch._group import Group
from muster.torch._memory.stored import Part, Stored
from muster.torch._packing import pack
from muster.torch._shards.folder import Folder
from muster.torch._shards.objects import Objects
from muster.torch._shards.planner import Planner
from muster.torch._shards.reader import Reader, gather_parts
from muster.torch._sharing.record_exchange import RecordExchange


class Sharded:
    def __init__(self, objects: Objects, last: LastCommit, group: Group) -> None:
        self.objects, self._last, self._group = objects, last, group
        self._planner = Planner(group.rank, group.size, objects.is_flat)

    def capture(self, record_exchange: RecordExchange) -> tuple[Part, str]:
        """This rank's part as it is now, uncopied, and the name that its folder would have."""
        last = self._last
        offer = self._planner.begin(self.objects.state_dict())
        entries, records = record_exchange.enter((offer, uuid.uuid4().hex[:8]))
        assert records and last.table
        # Always a new folder, so that the one that the checkpoint names stays whole.
        name, rest = f"{last.count}-{entries[0][1]}", None
        if self._group.rank == 0:
            shared = pack({**last.read({}), "shards": name})
            rest = shared.skeleton, shared.tensors, last.table.followed_by(records)
        chunks = self._planner.finish([offer for offer, _ in entries])
        return Part(chunks=chunks, owned=self._planner.owned, rest=rest), name

    def load_from_disk(self, folder: Folder) -> None:
        self.objects.load(*folder.open(), self._group.control)

    def load_from_memory(self, stored: Stored, record_exchange: RecordExchange) -> None:
        """Raises UnreadableError in every rank, or in none."""
        group = self._group
        parts = gather_parts(stored, group.rank, group.size, record_exchange.exchange)
        reader = Reader(stored, parts, self._last.index)
        self.objects.load(reader, DefaultLoadPlanner(), group.control)
