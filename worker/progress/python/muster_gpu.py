"""Times a rank's waits on its GPU, where NCCL's take place while Python runs ahead.

Each wait of the stream that trains lies between two CUDA events, and so does each step. They are
read at a later step, once the GPU has passed them, so nothing is ever synchronised. The share that
they show then stands for the steps that follow, until there is a newer one.
"""

from __future__ import annotations

import _thread
import os

from muster_page import CLOCK, page, read_clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_EVENTS = 4096  # In a step, as with an evaluation in it.
MOST_UNREAD_STEPS = 16
# Steps are left out where the events would take more than this share of their time.
EVENT_MS, MOST_COST = 0.015, 0.003


def find_gpu(optimizer: Any) -> Any:
    """The current device may be one that the script never uses, and would get a context."""
    for group in getattr(optimizer, "param_groups", ()):
        for weights in (*group["params"][:1], *group["params"][-1:]):
            if weights.is_cuda:
                return weights.device
    return None


class GpuWaits:
    def __init__(self) -> None:
        self.torch: Any = None
        self.device: Any = None
        self.stream: Any = None  # That trains, while a step is being timed.
        self.events: list[Any] = []  # The step's beginning, and two for each wait.
        self.unread: list[list[Any]] = []
        self.spare: list[Any] = []
        self.is_waiting = self.is_costly = self.has_failed = False
        self.steps_to_leave_out = 0
        self.took_ms = float("inf")  # The step that was read last.
        # A query in any thread would spoil a CUDA graph that is being captured.
        self.captures: set[int] = set()
        self.capture_lock = _thread.allocate_lock()

    def install(self, torch: Any) -> None:
        self.torch, graph = torch, torch.cuda.CUDAGraph
        plain_begin, plain_end = graph.capture_begin, graph.capture_end
        captures, lock = self.captures, self.capture_lock

        def capture_begin(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            with lock:
                captures.add(id(self))
            try:
                return plain_begin(self, *args, **kwargs)
            except BaseException:
                captures.discard(id(self))
                raise

        def capture_end(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return plain_end(self, *args, **kwargs)
            finally:
                captures.discard(id(self))

        for wrapper, plain in (capture_begin, plain_begin), (capture_end, plain_end):
            wrapper.__doc__, vars(wrapper)["__wrapped__"] = plain.__doc__, plain
            setattr(graph, wrapper.__name__, wrapper)

    def begin_wait(self, stream: Any = None) -> bool:
        """False if the wait does not hold up the stream that trains, or is not to be timed."""
        if self.stream is None or self.is_waiting or not page.is_shared:
            return False
        try:
            # A backward pass has a thread of its own. Others, as for a save, wait alongside.
            if _thread.get_ident() == page.thread or self.torch._C._current_graph_task_id() != -1:
                waiting = self.torch.cuda.current_stream(self.device) if stream is None else stream
                self.is_waiting = waiting == self.stream and self.record()
        except Exception as error:
            self.fail(error)
        return self.is_waiting

    def end_wait(self) -> None:
        if self.is_waiting:
            self.is_waiting = False
            try:
                self.record()
            except Exception as error:
                self.fail(error)

    def end_step(self, optimizer: Any) -> None:
        torch = self.torch
        if not (torch and page.is_shared and torch.cuda.is_initialized()) or self.has_failed:
            return
        if not self.capture_lock.acquire(blocking=False):
            self.drop_step()
            return
        try:
            if self.device is None and torch.distributed.is_initialized():
                self.device = find_gpu(optimizer)
            if self.device is not None:
                with torch.cuda.device(self.device):
                    self.turn_to_next_step()
        except Exception as error:
            self.fail(error)
        finally:
            self.capture_lock.release()

    def turn_to_next_step(self) -> None:
        if self.stream is not None and not self.is_waiting and self.record():
            self.unread.append(self.events)
            self.events = []
            # Few, since the coordinator goes by the median of 8, and by chance, so as not to keep
            # time with a script's saves.
            self.steps_to_leave_out = 1 + read_clock(CLOCK) // 1000 % 2 if self.is_costly else 0
        self.drop_step()
        if self.is_capturing():
            return
        self.read_passed_steps()
        if self.steps_to_leave_out:
            self.steps_to_leave_out -= 1
        elif len(self.unread) < MOST_UNREAD_STEPS:
            self.stream = self.torch.cuda.current_stream(self.device)
            self.record()

    def read_passed_steps(self) -> None:
        while self.unread and self.unread[0][-1].query():
            events = self.unread.pop(0)
            took_ms = events[0].elapsed_time(events[-1])
            waits = range(1, len(events) - 1, 2)
            waited_ms = sum(events[each].elapsed_time(events[each + 1]) for each in waits)
            self.spare += events
            # One with a save or an evaluation in it must not stand for others.
            is_usual, self.took_ms = 0 < took_ms < 2 * self.took_ms, took_ms
            if is_usual:
                page.gpu_wait_share = min(waited_ms / took_ms, 1)
                self.is_costly = len(events) * EVENT_MS > MOST_COST * took_ms

    def is_capturing(self) -> bool:
        """An extension may capture without PyTorch's class."""
        return bool(self.captures or self.torch.cuda.is_current_stream_capturing())

    def record(self) -> bool:
        if len(self.events) >= MOST_EVENTS or self.is_capturing():
            self.drop_step()
            return False
        event = self.spare.pop() if self.spare else self.torch.cuda.Event(enable_timing=True)
        self.events.append(event)
        event.record(self.stream)
        return True

    def drop_step(self) -> None:
        self.spare += self.events
        self.stream, self.events, self.is_waiting = None, [], False

    def fail(self, error: Exception) -> None:
        """If the GPU is at fault, the script meets that itself, and its words are the evidence."""
        self.drop_step()
        self.has_failed = True
        name = type(error).__name__
        os.write(2, f"[muster: waits on the GPU are no longer timed, because of {name}]\n".encode())


gpu = GpuWaits()
