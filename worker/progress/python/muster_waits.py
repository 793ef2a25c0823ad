"""Counts and times the training thread's waits for collectives."""

from __future__ import annotations

import _thread
import sys

from muster_gpu import gpu
from muster_page import COLLECTIVES, WAITING_SINCE, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# ProcessGroup's methods, as various versions name them.
COLLECTIVE_NAMES = """
    allreduce allreduce_coalesced reduce broadcast barrier gather gather_single scatter
    allgather _allgather_base all_gather_single allgather_coalesced all_gather_single_coalesced
    allgather_into_tensor_coalesced alltoall alltoall_base all_to_all_single
    reduce_scatter _reduce_scatter_base reduce_scatter_single reduce_scatter_single_coalesced
    reduce_scatter_tensor_coalesced
"""


def begin_wait(thread: int = 0) -> bool:
    if not page.begin(WAITING_SINCE, thread):
        return False
    page.words[COLLECTIVES] += 1
    return True


def end_wait(is_waiting: bool, is_on_gpu: bool) -> None:
    if is_on_gpu:
        gpu.end_wait()
    if is_waiting:
        page.finish_wait()


def time_calls(torch: Any, owner: Any, name: str) -> None:
    is_traced, plain = torch.compiler.is_dynamo_compiling, getattr(owner, name)

    def timed(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return plain(self, *args, **kwargs)
        is_waiting, is_on_gpu = begin_wait(), gpu.begin_wait()
        try:
            return plain(self, *args, **kwargs)
        finally:
            end_wait(is_waiting, is_on_gpu)

    # By the name and the first argument, pybind11 knows an override that has called its base.
    timed.__code__ = timed.__code__.replace(co_name=name)
    page.renamed_code.append(timed.__code__)
    timed.__name__, timed.__doc__ = name, plain.__doc__
    setattr(owner, name, timed)


def time_collective(torch: Any, name: str) -> None:
    """Unless it is asynchronous, NCCL runs it on the caller's stream, and returns no Work."""
    is_traced, owner = torch.compiler.is_dynamo_compiling, torch.distributed.ProcessGroup
    plain = vars(owner)[name]

    def timed(*args: Any, **kwargs: Any) -> Any:
        if is_traced() or getattr(kwargs.get("opts", args[-1]), "asyncOp", True):
            return plain(*args, **kwargs)
        is_waiting, is_on_gpu = page.begin(WAITING_SINCE), gpu.begin_wait()
        try:
            work = plain(*args, **kwargs)
        finally:
            end_wait(is_waiting, is_on_gpu)
        if is_waiting and work is None:
            page.words[COLLECTIVES] += 1
        return work

    class Method:
        """In a subclass that is written in Python, pybind11 would take `timed` for an override."""

        def __get__(self, group: Any, kind: Any = None) -> Any:
            return (timed if group.__class__ is owner else plain).__get__(group, kind)

    setattr(owner, name, Method())


def time_stream_waits(torch: Any) -> None:
    """FSDP runs its collectives on other streams, for which the one that trains waits thus."""
    is_traced, plain = torch.compiler.is_dynamo_compiling, torch.cuda.Stream.wait_event

    def wait_event(self: Any, event: Any) -> Any:
        if is_traced() or not gpu.begin_wait(self):
            return plain(self, event)
        try:
            return plain(self, event)
        finally:
            gpu.end_wait()

    wait_event.__doc__ = plain.__doc__
    torch.cuda.Stream.wait_event = wait_event


class Backward:
    """DDP waits for its buckets in C++, in a callback at the end of the backward pass. Callbacks
    run in order, so one that is queued as the pass begins marks the beginning of that wait."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.is_due = False
        self.thread = 0  # That waits for the pass. On a GPU, another runs it and its callbacks.

    def may_watch(self, roots: Any) -> bool:
        compiled = sys.modules.get("torch._dynamo.compiled_autograd")
        return bool(
            roots
            and type(roots[0]) is self.torch.Tensor
            and roots[0].grad_fn
            and not getattr(compiled, "compiled_autograd_enabled", False)
            and not self.torch.compiler.is_compiling()
        )

    def queue_callback(self, gradients: Any) -> None:
        self.torch.autograd.Variable._execution_engine.queue_callback(
            lambda: (begin_wait(self.thread), gpu.begin_wait())
        )

    def watch_forward(self) -> None:
        reducer, is_traced = self.torch.distributed.Reducer, self.torch.compiler.is_dynamo_compiling
        plain = reducer.prepare_for_backward

        def prepare_for_backward(*args: Any, **kwargs: Any) -> Any:
            if not is_traced():
                self.is_due = True
            return plain(*args, **kwargs)

        reducer.prepare_for_backward = prepare_for_backward

    def watch_backward(self, before: Callable[[], None]) -> None:
        autograd, is_traced = self.torch.autograd, self.torch.compiler.is_dynamo_compiling
        plain = autograd._engine_run_backward

        def _engine_run_backward(t_outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if is_traced() or not kwargs.get("accumulate_grad"):
                return plain(t_outputs, *args, **kwargs)
            before()
            if not (self.is_due and self.may_watch(t_outputs)):
                return plain(t_outputs, *args, **kwargs)
            self.is_due, self.thread = False, _thread.get_ident()
            handle = t_outputs[0].grad_fn.register_prehook(self.queue_callback)
            try:
                return plain(t_outputs, *args, **kwargs)
            finally:
                end_wait(is_waiting=True, is_on_gpu=True)
                handle.remove()

        autograd._engine_run_backward = _engine_run_backward


def time_waits(torch: Any, before_backward: Callable[[], None]) -> None:
    dist = torch.distributed
    if not dist.is_available():
        return
    time_calls(torch, dist.Work, "wait")
    for name in "_broadcast_coalesced", "_verify_params_across_processes":  # DDP's.
        time_calls(torch, dist, name)
    for name in vars(dist.ProcessGroup).keys() & COLLECTIVE_NAMES.split():
        time_collective(torch, name)
    gpu.install(torch)
    time_stream_waits(torch)
    backward = Backward(torch)
    backward.watch_forward()
    backward.watch_backward(before_backward)


def time_tensor_waits(torch: Any, functional_collectives: Any) -> None:
    """Those of DTensor."""
    for name in "trigger_wait", "wait":
        time_calls(torch, functional_collectives.AsyncCollectiveTensor, name)
