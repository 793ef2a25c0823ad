"""Wakes threads that wait for a Gloo send whose connection is gone.

When a connection fails, Gloo tells every operation on it except a send that is partly written, so
that one waits out the group's time-out. Gloo has a call to end the wait, but PyTorch gives no way
to the buffer that it must be called on. A waiting thread does: it sleeps on a condition variable
within that buffer, which cannot be freed meanwhile, and which starts with its class's table.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

_CLASS = "N4gloo9transport3tcp13UnboundBuffer"
_WORD = ctypes.sizeof(ctypes.c_void_p)
# A buffer's condition variables lie within this many bytes of its start.
_REACH = 256
# Most resets are over before the first look.
_LOOK_EVERY = 0.02


@functools.cache
def _gloo() -> tuple[bytes, Callable[[int], None]] | None:
    """How a buffer starts, and its abortWaitSend; None if this PyTorch hides them."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
        table = ctypes.addressof(ctypes.c_char.in_dll(library, f"_ZTV{_CLASS}E"))
        abort_wait = getattr(library, f"_Z{_CLASS}13abortWaitSendEv")
    except (OSError, ValueError, AttributeError):
        return None
    abort_wait.restype, abort_wait.argtypes = None, [ctypes.c_void_p]
    return bytes(ctypes.c_void_p(table + 2 * _WORD)), abort_wait


def _blocked_calls() -> Iterator[tuple[str, str]]:
    """Each thread with the system call that it is in, arguments and all."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):
            yield thread, Path(f"/proc/self/task/{thread}/syscall").read_text()


def _buffer_waited_on(call: str, start: bytes) -> int | None:
    try:
        address = int(call.split()[1], 16) // _WORD * _WORD - _REACH
        # Through the file, an address that is none is an error rather than a crash.
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            nearby = os.pread(memory.fileno(), _REACH, address)
    except (IndexError, OSError, OverflowError, ValueError):
        return None
    offset = nearby.rfind(start)
    return address + offset if offset >= 0 and offset % _WORD == 0 else None


def _sweep(is_over: threading.Event) -> None:
    before: set[tuple[str, str]] = set()
    while not is_over.wait(_LOOK_EVERY) and (gloo := _gloo()):
        start, abort_wait = gloo
        now = set(_blocked_calls())
        # With no connection left, a wait that has lasted from one look to the next cannot end.
        stuck, before = now & before, now
        for _, call in stuck:
            if buffer := _buffer_waited_on(call, start):
                abort_wait(buffer)
                before = set()


class Sweeper:
    """Runs from a generation's abort until its groups have been destroyed."""

    def __init__(self) -> None:
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=_sweep, args=[self._is_over], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()
