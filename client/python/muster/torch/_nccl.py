"""What a reset needs of PyTorch's NCCL groups."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

c10d: Any = dist.distributed_c10d
_CUDA = torch.device("cuda")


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
