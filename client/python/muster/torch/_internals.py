"""Every name of PyTorch's that is not public API, and a check that this PyTorch has them.

Each is looked up when it is used, so that importing this module never fails.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

OLDEST, NEWEST = (2, 6), (2, 16)
"""The range of versions that the tests run on."""

Through = Callable[[Callable[[], Any], Any], Any]
"""Makes a call in PyTorch's stead. It gets the call, and the object whose method that is."""

# A module, a colon, and attributes.
_C10D = "torch.distributed.distributed_c10d:"
_BINDINGS = "torch._C._distributed_c10d:"
_PROPAGATION_CACHE = (
    "torch.distributed.tensor:"
    "DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear"
)

_NEEDED = (
    "torch:Tensor._version",
    "torch.nn.parallel:DistributedDataParallel._remove_autograd_hooks",
    _C10D + "_world.pg_map",
    _C10D + "_world.group_count",
    _C10D + "ProcessGroupGloo",
    _BINDINGS + "ProcessGroup._get_backend",
    _PROPAGATION_CACHE,
)
_NEEDED_FOR_NCCL = (
    _BINDINGS + "ProcessGroup.abort",
    _BINDINGS + "ProcessGroup._register_backend",
    _BINDINGS + "Backend.eager_connect_single_device",
    _C10D + "_get_split_source",
)

# These hold device meshes, and take an old mesh for a new one of the same shape. Versions differ
# in which they have.
_MESH_CACHES = (
    _PROPAGATION_CACHE,
    "torch._C:_clear_DTensor_sharding_propagator_cache",
    "torch.distributed.tensor._redistribute:_gen_transform_infos.cache_clear",
    "torch.distributed.tensor._redistribute:_planner_cache.clear",
)

# Each makes a communicator, before there is a group to abort. Versions differ in which they have.
_NCCL_STARTS = (
    ("ProcessGroup", "_register_backend"),
    ("Backend", "eager_connect_single_device"),
    ("Backend", "split"),
    ("ProcessGroupNCCL", "perform_nocolor_split"),
    ("ProcessGroupNCCL2", "__init__"),
    ("ProcessGroupNCCL2", "perform_nocolor_split"),
    ("ProcessGroupNCCLLazy", "__init__"),
    ("ProcessGroupNCCLLazy", "perform_nocolor_split"),
)

SHARD_INDEX_NAMES = {
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    "torch.serialization._get_layout",
}
"""What the index of a folder of shards is pickled with, besides public names."""

_CPU, _CUDA = torch.device("cpu"), torch.device("cuda")


def _find(name: str) -> Any:
    """None if it is missing, or if its module has not been imported."""
    module, _, attributes = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute, None)
    return found


def version() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])


def missing(uses_nccl: bool) -> list[str]:
    """What recovery in place needs, and this PyTorch lacks."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.distributed.tensor")
    needed = (*_NEEDED, *(_NEEDED_FOR_NCCL if uses_nccl else ()))
    return [name.partition(":")[2] for name in needed if _find(name) is None]


# Tensors


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each in-place operation."""
    return getattr(tensor, "_version", 0)


def tree_map_only(kind: type, function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies the function to each value of that kind, within containers of any depth."""
    if pytorchs := _find("torch.utils._pytree:tree_map_only"):
        return pytorchs(kind, function, tree)
    if isinstance(tree, dict):
        return {key: tree_map_only(kind, function, value) for key, value in tree.items()}
    if isinstance(tree, (list, tuple)):
        parts = [tree_map_only(kind, function, part) for part in tree]
        return getattr(tree, "_make", type(tree))(parts)
    return function(tree) if isinstance(tree, kind) else tree


def forget_unscaling(item: object) -> None:
    """A GradScaler that was left in the middle of a step would refuse the next."""
    if isinstance(item, getattr(torch, "GradScaler", ())):
        getattr(item, "_per_optimizer_states", {}).clear()


# Process groups


def groups() -> dict[Any, str]:
    """Each process group with the name of its backend, oldest first."""
    known = _find(_C10D + "_world.pg_map") or {}
    return {group: backend for group, (backend, _) in list(known.items())}


def cpu_backends() -> dict[Any, object]:
    """By group."""
    found = {}
    for group in groups():
        with contextlib.suppress(RuntimeError, AttributeError):
            found[group] = group._get_backend(_CPU)
    return found


def restart_group_names() -> None:
    if world := _find(_C10D + "_world"):
        world.group_count = 0


def count_collectives() -> int:
    """Of the default group, or -1."""
    group: Any = dist.group.WORLD
    try:
        return int(group._get_sequence_number_for_group())
    except (RuntimeError, AttributeError):
        return -1


def gloo_library() -> str:
    """A loaded library that holds Gloo, or links to it."""
    return str(_find("torch._C:__file__"))


@contextlib.contextmanager
def without_flight_recorder() -> Iterator[None]:
    """It remembers a process's rank, and warns when a later group gives it another."""
    module, name = dist.distributed_c10d, "_maybe_attach_flight_recorder"
    if original := getattr(module, name, None):
        setattr(module, name, lambda *_, **__: None)
    try:
        yield
    finally:
        if original:
            setattr(module, name, original)


def _intercept(owner: Any, name: str, through: Through) -> None:
    if owner and (original := getattr(owner, name, None)):

        def intercepted(self: Any, *args: Any, **kwargs: Any) -> Any:
            return through(functools.partial(original, self, *args, **kwargs), self)

        setattr(owner, name, intercepted)


def intercept_gloo_starts(through: Through) -> None:
    """Every Gloo group that is not split from another: new_group's and a device mesh's too."""
    _intercept(_find(_C10D + "ProcessGroupGloo"), "__init__", through)


def intercept_splits(through: Through) -> None:
    _intercept(dist.ProcessGroup, "split_group", through)


# NCCL


def _finish_connecting(connect: Callable[[], None], backend: Any) -> None:
    """The older backend waits for a non-blocking communicator only in its first collective, and
    there it holds the lock that an abort needs."""
    connect()
    is_older = type(backend) is _find(_BINDINGS + "ProcessGroupNCCL")
    if is_older and os.environ.get("TORCH_NCCL_USE_COMM_NONBLOCKING") != "0":
        backend.allreduce([torch.zeros(1, device=_CUDA)]).wait()


def intercept_nccl_starts(through: Through) -> None:
    _intercept(_find(_BINDINGS + "Backend"), "eager_connect_single_device", _finish_connecting)
    for owner, name in _NCCL_STARTS:
        _intercept(_find(_BINDINGS + owner), name, through)


def make_new_groups_without_splitting() -> None:
    """A split waits for peers inside the parent's communicator, which then cannot be aborted."""
    module: Any = dist.distributed_c10d
    module._get_split_source = lambda *_, **__: None


def abort(group: Any) -> None:
    """PyTorch 2.6 has this only on the backend."""
    (group if hasattr(group, "abort") else group._get_backend(_CUDA)).abort()


def nccl_error(group: Any) -> str | None:
    # The script may be destroying the group, and not every PyTorch has get_error.
    with contextlib.suppress(RuntimeError, AttributeError):
        if (error := str(group._get_backend(_CUDA).get_error().name)) != "SUCCESS":
            return error
    return None


# What outlasts a group


def detach_from_model(wrapper: torch.nn.parallel.DistributedDataParallel) -> None:
    """The wrapper stops reducing its model's gradients, and lets go of its process group."""
    if hasattr(wrapper, "reducer"):
        wrapper._remove_autograd_hooks()
    for name in "logger", "reducer", "process_group":
        vars(wrapper).pop(name, None)


def clear_mesh_caches() -> None:
    """Call it on the thread that trains: each thread has its own."""
    for name in _MESH_CACHES:
        if clear := _find(name):
            clear()


def forget_saved_models() -> None:
    """PyTorch 2.6 keeps each model whose state torch.distributed.checkpoint has taken."""
    if clear := _find("torch.distributed.checkpoint.state_dict:_get_fqns.cache_clear"):
        clear()


def call_before_each_epoch_of_worker(function: Callable[[], None]) -> None:
    """In a loader's worker, which makes a fetcher for each."""
    kind: Any = torch.utils.data._DatasetKind
    create = kind.create_fetcher

    def create_fetcher(*args: Any) -> Any:
        function()
        return create(*args)

    kind.create_fetcher = staticmethod(create_fetcher)


def default_store() -> Any:
    return torch.distributed.distributed_c10d._get_default_store()
