"""What a reset needs of PyTorch's NCCL groups."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

c10d: Any = dist.distributed_c10d
_CUDA = torch.device("cuda")
_LOOK_EVERY = 0.5


def take_over_errors() -> None:
    """PyTorch would pause a minute for flight-recorder dumps, and then end the process."""
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    if os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "0") == "0":
        # Its watchdog pauses for four times this, even with the dumps off.
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "0")


def groups() -> list[Any]:
    """Oldest first."""
    return [group for group, (backend, _) in list(c10d._world.pg_map.items()) if "nccl" in backend]


def abort() -> None:
    """Leaves torch.distributed initialised, since the script runs on and may ask for its rank."""
    if not (found := groups()):
        return
    # As one NCCL group call, or the aborts could wait for each other.
    can_coalesce = getattr(found[0]._get_backend(_CUDA), "supports_coalescing", False)
    c10d._world.pg_coalesce_state.pop(found[0], None)
    with c10d._coalescing_manager(found[0], _CUDA if can_coalesce else None):
        for group in reversed(found):
            group.abort()


def forget() -> None:
    """Once the script has unwound. An orderly shutdown would wait for peers."""
    if groups():
        c10d._abort_process_group()


def _first_error() -> str | None:
    for group in groups():
        # The script may be destroying the group, and not every PyTorch has get_error.
        with contextlib.suppress(RuntimeError, AttributeError):
            if (error := group._get_backend(_CUDA).get_error().name) != "SUCCESS":
                return f"NCCL reports {error} in process group {group.group_name}"
    return None


@contextlib.contextmanager
def watching(on_error: Callable[[str], None]) -> Iterator[None]:
    """With PyTorch's own handling off, nothing else ends a collective that fails or times out."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_LOOK_EVERY):
            if error := _first_error():
                on_error(error)
                return

    if not groups():
        yield
        return
    thread = threading.Thread(target=watch, name="muster-nccl", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
