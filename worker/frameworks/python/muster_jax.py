"""Fills in what a script leaves out of `jax.distributed.initialize`."""

from __future__ import annotations

import os
import sys

from muster_jax_address import meet
from muster_jax_ending import leave_at_once_on_failure, sigterm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

JAX_MODULES = JAX, MULTIHOST = "jax", "jax.experimental.multihost_utils"


def own_gpus() -> list[int] | None:
    """None if they are all that this process sees. JAX would otherwise take its neighbours' too."""
    first, count = os.environ.get("MUSTER_DEVICE"), os.environ.get("MUSTER_DEVICE_COUNT")
    # torchrun shares no GPUs out, so a node's only process has them all.
    if first is None or (count is None and os.environ.get("LOCAL_WORLD_SIZE") == "1"):
        return None
    own = list(range(int(first), int(first) + int(count or 1)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if visible is not None and len(visible.split(",")) <= len(own) else own


def fill_in(given: dict[str, Any]) -> Any:
    """Returns the socket that reserves the coordinator's port, if this rank has one."""
    place = {"process_id": int(os.environ["RANK"]), "num_processes": int(os.environ["WORLD_SIZE"])}
    # JAX would go by variables that are about the agent, or ask a cloud's metadata server.
    given["cluster_detection_method"] = "deactivate"
    for name, value in place.items():
        if given[name] is None:
            given[name] = value
    if given["local_device_ids"] is None and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        given["local_device_ids"] = own_gpus()
    has_address = given["coordinator_address"] or os.environ.get("JAX_COORDINATOR_ADDRESS")
    if has_address or any(given[name] != value for name, value in place.items()):
        return None
    bound = given["coordinator_bind_address"] or os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
    port = bound.rpartition(":")[2] if bound else os.environ.get("JAX_COORDINATOR_PORT")
    address, reservation = meet(int(port or 0), given["initialization_timeout"])
    given["coordinator_address"], given["coordinator_bind_address"] = address, bound or address
    return reservation


def wrap_initialize(distributed: Any) -> None:
    import functools
    import inspect

    plain = distributed.initialize

    @functools.wraps(plain)
    def initialize(*args: Any, **kwargs: Any) -> None:
        call = inspect.signature(plain).bind(*args, **kwargs)
        call.apply_defaults()
        # A script that names a method keeps it, and a JAX before 0.4.31 has none.
        is_ours = call.arguments.get("cluster_detection_method", "") is None
        is_ours &= {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
        is_ours &= not (hasattr(distributed, "is_initialized") and distributed.is_initialized())
        reservation = fill_in(call.arguments) if is_ours else None
        sigterm.note()
        try:
            plain(*call.args, **call.kwargs)
        finally:
            if reservation:
                reservation.close()
        sigterm.take_from_jax()
        leave_at_once_on_failure()

    distributed.initialize = initialize


def wrap_sync_point(multihost: Any) -> None:
    import functools

    plain = multihost.reached_preemption_sync_point

    @functools.wraps(plain)
    def reached_preemption_sync_point(step_id: int) -> Any:
        sigterm.return_to_jax()
        return plain(step_id)

    multihost.reached_preemption_sync_point = reached_preemption_sync_point


def hook_jax(name: str) -> None:
    """That module has just been imported."""
    try:
        if name == JAX:
            wrap_initialize(sys.modules[name].distributed)
        else:
            wrap_sync_point(sys.modules[name])
    except AttributeError:
        return  # A module of the user's has that name.
