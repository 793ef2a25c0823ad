"""One commit's shards on disk, as an ordinary folder of torch.distributed.checkpoint.

Writing takes no collective, so it can go on beside training and through a reset. Each rank writes
its chunks and then an index of them. The rank that finds all the indices makes the folder whole.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.planner import SavePlan, WriteItem
from torch.distributed.checkpoint.storage import WriteResult

from muster.torch._checkpoints import files
from muster.torch._checkpoints.safe_load import Loader
from muster.torch._memory.stored import Part, Stored, rest_of
from muster.torch._packing import Packed, unpack
from muster.torch._shards.chunks import Chunks, key_of, merged

# The rest of the State. A copy of it is the checkpoint's file.
STATE_FILE = "state.pt"
_EVERYTHING = 0, 1 << 62


class _Source(DefaultSavePlanner):
    def __init__(self, chunks: Chunks) -> None:
        super().__init__()
        self._chunks = chunks

    def resolve_data(self, write_item: WriteItem) -> Any:
        data = self._chunks.data[key_of(write_item.index)]
        return data if write_item.tensor_data else io.BytesIO(data)


class _SafePlanner(DefaultLoadPlanner):
    def __init__(self, folder: Path, loader: Loader) -> None:
        super().__init__()
        self._folder, self._loader = folder, loader

    def load_bytes(self, read_item: Any, value: Any) -> None:
        """PyTorch's own would take any pickle."""
        what = f"{read_item.dest_index.fqn} in {self._folder}"
        self._loader.load(value, what, map_location="cpu")
        value.seek(0)
        super().load_bytes(read_item, value)


class Folder:
    def __init__(self, checkpoint: Path, name: str, loader: Loader) -> None:
        self._checkpoint, self._loader = checkpoint, loader
        self._path = files.shard_folder(checkpoint, name)

    def open(self) -> tuple[FileSystemReader, DefaultLoadPlanner]:
        self._loader.load_shard_index(self._path / files.SHARD_INDEX)
        return FileSystemReader(self._path), _SafePlanner(self._path, self._loader)

    def _index(self, rank: int) -> Path:
        return self._path / f".index-{rank}"

    def prepare_writing(self, stored: Stored, rank: int) -> Callable[[], None]:
        """Holds that rank's part in memory until the function, on any thread, has written it."""
        part, held = stored.part(rank), contextlib.ExitStack()
        buffer = held.enter_context(stored.open(rank, [_EVERYTHING]))

        def write() -> None:
            with held:
                data = part.chunks.data
                for key, place in data.items():
                    data[key] = place if isinstance(place, bytes) else place.view(buffer)
                rest = part.rest and (*rest_of(part, buffer)[:2], part.rest[2])
                self.write_part(part._replace(rest=rest), rank, stored.commit.world_size)

        return write

    def write_part(self, part: Part, rank: int, size: int) -> None:
        self._path.mkdir(parents=True, exist_ok=True)
        if part.rest:
            skeleton, tensors, table = part.rest
            contents = unpack(Packed(skeleton, tensors))
            contents |= {"shards": self._path.name, "ranks": table.for_disk()}
            files.write(self._path / STATE_FILE, contents)
        chunks = part.chunks.only(part.owned)
        writer = FileSystemWriter(self._path, per_thread_copy_ahead=0)
        plan = writer.prepare_global_plan([SavePlan(chunks.items())] * (rank + 1))[rank]
        metadata = chunks.metadata()
        results = writer.write_data(plan, _Source(chunks)).wait()
        metadata.storage_data = {each.index: each.storage_data for each in results}
        with files.replacing(self._index(rank)) as file:
            pickle.dump(metadata, file)
        self._complete(size)

    def confirm(self, size: int) -> None:
        """In rank 0, once all ranks have written."""
        # On NFS a listing is fresh, and the answer for one name may not be.
        if self._index(0) in self._path.iterdir() and not self._complete(size):
            raise FileNotFoundError(
                f"some ranks' shards are not in {self._path}; give State a checkpoint in a folder "
                "that every host sees"
            )

    def _complete(self, size: int) -> bool:
        indices = [self._index(rank) for rank in range(size)]
        if not set(indices) <= set(self._path.iterdir()):
            return False
        try:
            # Of several ranks that come this far, one succeeds.
            indices[0] = indices[0].rename(self._path / ".index-taken")
        except FileNotFoundError:
            return True
        parts = [self._loader.load_shard_index(path) for path in indices]
        results = [[WriteResult(key, 0, at) for key, at in p.storage_data.items()] for p in parts]
        FileSystemWriter(self._path).finish(merged(parts), results)
        for path in indices:
            path.unlink()
        commits = files.commits_of(self._path)
        # A rank that was cut off finds that the job has gone on without it.
        if not files.has_later(self._checkpoint, commits, self._loader):
            with (self._path / STATE_FILE).open("rb") as source:  # noqa: SIM117
                with files.replacing(self._checkpoint) as file:
                    shutil.copyfileobj(source, file)
            files.remove_old_shards(self._checkpoint, commits)
        return True
