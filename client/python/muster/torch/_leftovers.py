"""Clears away what PyTorch keeps of a process group after the group is gone."""

from __future__ import annotations

import sys
import weakref

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

_wrappers: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()

# They hold device meshes, and take an old mesh for a new one of the same shape.
_MESH_CACHES = (
    ("torch.distributed.tensor._redistribute", "_gen_transform_infos"),
    ("torch.distributed.tensor._redistribute", "_planner_cache"),
)


def _note_wrapper(parent: torch.nn.Module, _name: str, _child: torch.nn.Module) -> None:
    if isinstance(parent, DistributedDataParallel):
        _wrappers.add(parent)


def track_wrappers() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note_wrapper)


def _disarm_wrappers() -> None:
    """One that the script still refers to would go on reducing its model's gradients."""
    for wrapper in list(_wrappers):
        if hasattr(wrapper, "reducer"):
            wrapper._remove_autograd_hooks()
        for name in "logger", "reducer", "process_group":
            vars(wrapper).pop(name, None)
    _wrappers.clear()


def clear_mesh_caches() -> None:
    """Call it on the thread that trains: each thread has its own."""
    if "torch.distributed.tensor" not in sys.modules:
        return
    from torch.distributed.tensor import DTensor

    cached = DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding
    cached.cache.cache_clear()
    if clear := getattr(torch._C, "_clear_DTensor_sharding_propagator_cache", None):
        clear()
    for module, name in _MESH_CACHES:
        if cache := getattr(sys.modules.get(module), name, None):
            (cache.clear if isinstance(cache, dict) else cache.cache_clear)()


def destroy_groups() -> None:
    _disarm_wrappers()
    if dist.is_initialized():
        dist.destroy_process_group()
    # A group that failed to connect has used up a name, and new ranks count from zero.
    dist.distributed_c10d._world.group_count = 0
