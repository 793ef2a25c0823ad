"""Lets a reset release a rank from Gloo, which PyTorch cannot abort, and from NCCL's start.

Shutting down a group's sockets fails its collectives at once, so libmuster is told which sockets
those are. Connecting can also wait where there is no socket yet, for a peer that has died. So it
happens on a thread that the rank can walk away from, and that ends at its own time-out.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from muster._agent import Agent
from muster._library import Reset
from muster.torch._group import device

T = TypeVar("T")


class Connector:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._waiting: set[queue.SimpleQueue[Any]] = set()
        # Every Gloo group passes through one of these: new_group's and a device mesh's too.
        self._intercept(dist.distributed_c10d.ProcessGroupGloo, "__init__", self.connect)
        self._intercept(dist.ProcessGroup, "split_group", self._guarded)
        if device().type == "cuda":
            # A communicator is made in one of these, before there is a group to abort.
            c10d = torch._C._distributed_c10d
            if backend := getattr(c10d, "ProcessGroupNCCL2", None):
                self._intercept(backend, "__init__", self._start_nccl)
            self._intercept(dist.ProcessGroup, "_register_backend", self._start_nccl)
            self._intercept(c10d.Backend, "eager_connect_single_device", self._start_nccl)

    def _intercept(self, owner: type, name: str, through: Callable[..., Any]) -> None:
        if original := getattr(owner, name, None):

            def intercepted(*args: Any, **kwargs: Any) -> Any:
                return through(functools.partial(original, *args, **kwargs))

            setattr(owner, name, intercepted)

    def _guarded(self, function: Callable[[], T]) -> T:
        with self._agent.guard():
            return function()

    def _start_nccl(self, function: Callable[[], T]) -> T:
        def on_own_device() -> T:
            torch.cuda.set_device(device())
            return function()

        # Some of the sockets that NCCL opens serve the whole process, and must outlast a reset.
        return self.connect(on_own_device, is_guarded=False)

    def connect(self, function: Callable[[], T], is_guarded: bool = True) -> T:
        """Calls a function that connects to peers. A reset raises ConnectionAbortedError."""
        outcomes: queue.SimpleQueue[Callable[[], T] | BaseException] = queue.SimpleQueue()

        def attempt() -> None:
            try:
                value = function()
                outcomes.put(lambda: value)
            except BaseException as error:
                outcomes.put(error)

        self._waiting.add(outcomes)
        try:
            if self._agent.poll() == Reset.URGENT:
                raise _aborted()
            with self._agent.guard() if is_guarded else contextlib.nullcontext():
                threading.Thread(target=attempt, name="muster-connect", daemon=True).start()
                outcome = outcomes.get()
        finally:
            self._waiting.discard(outcomes)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome()

    def abort(self) -> None:
        for outcomes in self._waiting.copy():
            outcomes.put(_aborted())


def _aborted() -> OSError:
    return ConnectionAbortedError(errno.ECONNABORTED, "the job was reset")
