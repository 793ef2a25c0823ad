"""Clears away what PyTorch keeps of a process group after the group is gone."""

from __future__ import annotations

import weakref

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from muster.torch import _internals

_wrappers: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()


def _note_wrapper(parent: torch.nn.Module, _name: str, _child: torch.nn.Module) -> None:
    if isinstance(parent, DistributedDataParallel):
        _wrappers.add(parent)


def track_wrappers() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note_wrapper)


def make_backends_outlive_groups() -> None:
    """Dropping a Gloo backend waits for its threads, which may need the GIL.

    On PyTorch 2.6 a group that is the last to hold its backend keeps the GIL for that wait, which
    then never ends. The backend's own Python object lets go of it.
    """
    if _internals.version() < (2, 7):
        for group, backend in _internals.cpu_backends().items():
            weakref.finalize(group, lambda _backend: None, backend).atexit = False


def destroy_groups() -> list[object]:
    """Returns the Gloo backends, whose threads end when they and their groups are dropped."""
    make_backends_outlive_groups()
    backends = list(_internals.cpu_backends().values())
    # One that the script still refers to would go on reducing its model's gradients.
    for wrapper in list(_wrappers):
        _internals.detach_from_model(wrapper)
    _wrappers.clear()
    if dist.is_initialized():
        dist.destroy_process_group()
    # A group that failed to connect has used up a name, and new ranks count from zero.
    _internals.restart_group_names()
    return backends
