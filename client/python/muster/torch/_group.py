"""One generation's process group."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch.distributed import HashStore  # type: ignore[attr-defined]

from muster._agent import Agent
from muster._library import Reset
from muster.torch._internals import default_store
from muster.torch._recovery import teardown


class Leave(BaseException):
    """Unwinds the elastic function for a reset. `except Exception` does not stop it."""

    def __init__(self, is_at_commit: bool) -> None:
        super().__init__()
        self.is_at_commit = is_at_commit


def device() -> torch.device:
    """This process's GPU, or the CPU. Under muster LOCAL_RANK can change, and this does not."""
    name = "MUSTER_DEVICE" if "MUSTER_JOB" in os.environ else "LOCAL_RANK"
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get(name, "0")))


def has_notice() -> bool:
    """Whether this host's ranks are to stop by a deadline, which growth does not set."""
    return os.path.exists(os.environ.get("MUSTER_NOTICE_FILE", ""))


def select_device() -> None:
    """For the calling thread."""
    if (own := device()).type == "cuda":
        torch.cuda.set_device(own)


def backend_for(given: str | None) -> str:
    return given or ("nccl" if device().type == "cuda" else "gloo")


def initialize(backend: str | None, timeout: timedelta | None, **options: Any) -> None:
    select_device()
    own, backend = device(), backend_for(backend)
    if "nccl" in backend and own.type == "cuda":
        # PyTorch would otherwise choose by LOCAL_RANK, whatever the current device.
        options["device_id"] = own
    # Each call wraps the hook once more, to put the rank before a traceback.
    excepthook = sys.excepthook
    dist.init_process_group(backend, timeout=timeout, **options)
    sys.excepthook = excepthook


def initialize_without_muster(backend: str | None, timeout: timedelta | None) -> None:
    if dist.is_initialized():
        return
    if "MASTER_ADDR" in os.environ and "RANK" in os.environ:
        initialize(backend, timeout)
    else:
        initialize(backend, timeout, store=HashStore(), rank=0, world_size=1)
    atexit.register(teardown.destroy_groups)


class Group:
    """The default process group, once it is ready, and what the ranks agree on through it."""

    current: ClassVar[Group | None] = None
    """While an elastic function runs."""

    def __init__(
        self,
        generation: int,
        agent: Agent | None,
        timeout: timedelta | None,
        is_leaving: Callable[[], bool] = lambda: False,
    ) -> None:
        """`agent` is for a rank that has joined through it. Any other leaves if `is_leaving()`."""
        self.generation, self._agent, self._is_leaving = generation, agent, is_leaving
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.device = device()
        self._uses_nccl = "nccl" in dist.get_backend()
        self.control: Any = None
        """The group for tensors on the CPU; None is the default group."""
        if "gloo" not in dist.get_backend():
            self.control = dist.new_group(backend="gloo", timeout=timeout)
        # The script may destroy the groups itself.
        teardown.make_backends_outlive_groups()

    def highest(self, number: int) -> int:
        """Of the numbers that the ranks give."""
        if self.size == 1:
            return number
        tensor = torch.tensor([number], dtype=torch.int64, device="cpu")
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.control)
        return int(tensor)

    def do_all_exit(self, is_ready: bool, timeout: float) -> bool:
        """Whether all ranks are ready within the time. Through the store, as some may not ask."""
        store, key = default_store(), f"muster/exit/{self.generation}"
        ends_at = time.monotonic() + timeout
        try:
            is_last = is_ready and store.add(f"{key}/ready", 1) == self.size
            while (
                is_ready and not is_last and time.monotonic() < ends_at and not store.check([key])
            ):
                time.sleep(0.01)
            # The first answer holds for all.
            return bool(store.compare_set(key, "", "yes" if is_last else "no") == b"yes")
        except dist.DistError:
            return False

    def confirm_results(self) -> None:
        """Leaves unless the collectives so far are good: an aborted one on NCCL raises nothing."""
        if self._agent and self._uses_nccl:
            if self.device.type == "cuda":
                torch.cuda.current_stream().synchronize()
            if self._agent.poll() == Reset.URGENT:
                raise Leave(is_at_commit=False)

    def is_asked_to_leave(self) -> bool:
        """At a convenient step. If the reset is urgent, this leaves at once."""
        if not self._agent:
            return self._is_leaving()
        reset = self._agent.poll()
        if reset == Reset.URGENT:
            raise Leave(is_at_commit=False)
        return reset == Reset.PLANNED
