"""Copies tensors from a GPU into the agent's memory, beside the next step."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from muster._cache import Shard
from muster.torch._commits.fingerprint import folded
from muster.torch._internals import version_of

# libmuster keeps 6 buffers mapped, and none may be unmapped while it is pinned.
_MOST_PINNED = 5
_pinned: dict[int, tuple[int, int]] = {}
"""The buffers that were used last, and the address and size of what is pinned of each."""

Pair = tuple[torch.Tensor, torch.Tensor]
"""A target, and its source."""


def _call_cuda(name: str, *arguments: int) -> None:
    if int(getattr(torch.cuda.cudart(), name)(*arguments)):
        # The next kernel's launch reports the error, and so clears it.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device="cuda")


def note_use(shard: Shard) -> None:
    """Of every shard that is begun, since one with nothing from a GPU unmaps a buffer too."""
    _pinned[shard.buffer] = _pinned.pop(shard.buffer, (0, 0))
    if len(_pinned) > _MOST_PINNED:
        address, size = _pinned.pop(next(iter(_pinned)))
        if size:
            _call_cuda("cudaHostUnregister", address)


def _pin(shard: Shard) -> None:
    """Once for each buffer. Without it the copy is right too, but holds the rank up."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(shard.data))
    wanted = -(-len(shard.data) // mmap.PAGESIZE) * mmap.PAGESIZE
    _, size = _pinned.get(shard.buffer, (0, 0))
    if size < wanted:
        if size:
            _call_cuda("cudaHostUnregister", address)
        _call_cuda("cudaHostRegister", address, wanted, 0)
        _pinned[shard.buffer] = address, wanted


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _mark(stream: torch.cuda.Stream) -> Any:
    return stream.record_event(torch.cuda.Event(enable_timing=True, blocking=True))


def _address(tensor: Any) -> int:
    return int((tensor.to_local() if hasattr(tensor, "to_local") else tensor).data_ptr())


class GpuCopy:
    """Weights go on a stream of their own, for which the next optimizer's step waits.

    The rest may change at any time, so it goes on the stream that trains.
    """

    @torch.no_grad()
    def __init__(self, shard: Shard, pairs: Sequence[Pair], weights: Sequence[torch.Tensor]):
        _pin(shard)
        self._device = pairs[0][1].device
        addresses = set(map(_address, weights))
        self._late = [p for p in pairs if p[1].data_ptr() in addresses and p[1].is_contiguous()]
        late = {id(target) for target, _ in self._late}
        main, side = torch.cuda.current_stream(self._device), _side_stream(self._device)
        self._began = _mark(main)
        for target, source in pairs:
            if id(target) not in late:
                target.copy_(source, non_blocking=True)
        # A write through `.data` leaves the version as it was.
        sums = folded(source for _, source in self._late)
        self._sums = [each.to("cpu", non_blocking=True) for each in sums]
        self._resumed = _mark(main)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            for target, source in self._late:
                target.copy_(source, non_blocking=True)
        self._done = _mark(side)
        self._weights, self._versions = weights, list(map(version_of, weights))
        self._lock = threading.Lock()
        self._was_changed: bool | None = None
        self._stepped: Any = None
        self._hook = register_optimizer_step_pre_hook(self._before_step)

    def _check_versions(self) -> None:
        """At the step or at the copy's end, whichever is first."""
        with self._lock:
            if self._was_changed is None:
                self._was_changed = self._versions != list(map(version_of, self._weights))

    def _before_step(self, *_: object) -> None:
        if self._stepped is None:
            self._check_versions()
            main = torch.cuda.current_stream(self._device)
            self._stepped = _mark(main)
            main.wait_event(self._done)

    def wait(self) -> bool:
        """On any thread. Returns False if the script may have changed a weight under the copy."""
        self._done.synchronize()
        self._check_versions()
        copied = folded(target for target, _ in self._late)
        return not self._was_changed and all(map(torch.equal, self._sums, copied))

    def end(self) -> float:
        """After wait(). Returns the seconds for which it held the GPU's training up."""
        self._hook.remove()
        milliseconds: float = self._began.elapsed_time(self._resumed)
        if self._stepped is not None and self._stepped.query():
            milliseconds += max(0, self._stepped.elapsed_time(self._done))
        return milliseconds / 1000
