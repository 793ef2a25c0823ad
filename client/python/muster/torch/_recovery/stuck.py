"""Ends a rank that an abort has not released from its collective, so that it is replaced.

The agent would do that after --grace, since it cannot tell such a rank from one that is computing.
"""

from __future__ import annotations

import dis
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

from muster._agent import warn

LOOK_EVERY = 0.5
LOOKS = 10
# Shares of one core, below which nothing is being computed. Gloo's threads tick even when idle.
IDLE_THREAD, IDLE_PROCESS = 0.001, 0.2
# DDP waits for its all-reduces at the end of the backward pass.
_WAITING_MODULES = (
    "muster_waits",  # The agent's hooks.
    "torch.autograd.graph",
    "torch.distributed.distributed_c10d",
    "torch.distributed.utils",
    "torch.nn.parallel.distributed",
)


def _is_in_collective(frame: FrameType) -> bool:
    if frame.f_globals.get("__name__") in _WAITING_MODULES:
        return True
    # A Work's wait() has no frame of its own.
    methods = [
        instruction.argval
        for instruction in dis.get_instructions(frame.f_code)
        if instruction.offset <= frame.f_lasti
        and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
    ]
    return methods[-1:] == ["wait"]


class StuckWatch:
    """Runs from an abort until the thread that trains has unwound."""

    def __init__(self, thread_id: int, at_each_look: Callable[[], None]) -> None:
        self._thread_id, self._at_each_look = thread_id, at_each_look
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="muster-stuck", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()

    def _frame(self) -> FrameType | None:
        return sys._current_frames().get(self._thread_id)

    def _is_in_collective(self) -> bool:
        frame = self._frame()
        return frame is not None and _is_in_collective(frame)

    def _watch(self) -> None:
        clocks = time.pthread_getcpuclockid(self._thread_id), time.CLOCK_PROCESS_CPUTIME_ID
        before, idle_looks = [time.clock_gettime(clock) for clock in clocks], 0
        while not self._is_over.wait(LOOK_EVERY):
            self._at_each_look()
            now = [time.clock_gettime(clock) for clock in clocks]
            thread, process = ((new - old) / LOOK_EVERY for new, old in zip(now, before))
            is_idle = thread < IDLE_THREAD and process < IDLE_PROCESS
            idle_looks = idle_looks + 1 if is_idle and self._is_in_collective() else 0
            before = now
            if idle_looks == LOOKS:
                self._end_process()

    def _end_process(self) -> None:
        traceback.print_stack(self._frame())
        warn(
            f"this rank is still in a collective {LOOKS * LOOK_EVERY:g}s after it was aborted, "
            "so its process is replaced"
        )
        # An exit status could be the job's --fatal-exit-code.
        os.kill(os.getpid(), signal.SIGKILL)
