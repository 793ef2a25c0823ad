"""What a reset needs of PyTorch's NCCL groups."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from muster.torch import _internals
from muster.torch._group import select_device

_LOOK_EVERY = 0.5
# PyTorch made its communicators blocking because of a hang in this version.
_HANGS_IF_NON_BLOCKING = (2, 26)


def _version() -> tuple[int, ...]:
    try:
        return tuple(torch.cuda.nccl.version()[:2])
    except (AttributeError, RuntimeError):
        return ()


def configure() -> None:
    # PyTorch would pause a minute for flight-recorder dumps, and then end the process.
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
    if os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "0") == "0":
        # Its watchdog pauses for four times this, even with the dumps off.
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "0")
    # NCCL lets another thread abort only a non-blocking communicator.
    is_safe = _version() != _HANGS_IF_NON_BLOCKING
    os.environ.setdefault("TORCH_NCCL_USE_COMM_NONBLOCKING", str(int(is_safe)))


def groups() -> list[Any]:
    return [group for group, backend in _internals.groups().items() if "nccl" in backend]


class Aborter:
    """Aborts each NCCL group of a generation once. For one thread at a time."""

    def __init__(self) -> None:
        self._aborted: list[Any] = []

    def abort(self) -> None:
        """Leaves torch.distributed initialised, since the script runs on and may ask for its rank.

        An abort can wait for the kernels of another group, so they all run at once.
        """
        errors: list[Exception] = []

        def abort_one(group: Any) -> None:
            try:
                select_device()
                _internals.abort(group)
            except Exception as error:
                errors.append(error)

        found = [group for group in groups() if group not in self._aborted]
        self._aborted += found
        threads = [
            threading.Thread(target=abort_one, args=[group], name="muster-abort", daemon=True)
            for group in found
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[0]

    def finish(self) -> None:
        """Once the script has unwound. The groups can then be destroyed without their peers."""
        self.abort()
        self._aborted.clear()


def _first_error() -> str | None:
    for group in groups():
        if error := _internals.nccl_error(group):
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
