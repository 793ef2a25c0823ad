"""A backend for torch.distributed that carries CPU tensors over Gloo, and fails as NCCL does.

- A collective whose peer has gone raises nothing. It lasts until the abort, and returns unreduced.
- An abort waits for every other group's abort to begin, as it would for that group's kernels.
- An abort is slow. A collective that is called meanwhile waits for it, and is then refused.
- An orderly shutdown of a group that has lost a peer never ends.
"""

import threading
import weakref

import torch
import torch.distributed as dist

NAME = "slow_nccl"
# An abort lasts until the script calls a collective, or for this long.
ABORT_SECONDS = 2
PATIENCE = 20

abort_has_begun = threading.Event()
when_in_flight = None
_groups = weakref.WeakSet()


class _Done(dist.Work):
    def wait(self, timeout=None):
        return True


class SlowNccl(dist.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self._gloo = dist.ProcessGroupGloo(store, rank, size, timeout)
        self._is_aborting, self._is_aborted = threading.Event(), threading.Event()
        self._was_called_meanwhile = threading.Event()
        self._has_lost_a_peer = False
        _groups.add(self)

    def getBackendName(self):
        return NAME

    def _run(self, name, *arguments):
        if self._is_aborting.is_set():
            self._was_called_meanwhile.set()
            self._is_aborted.wait()
            raise dist.DistBackendError(f"NCCL communicator was aborted on rank {self.rank()}")
        if when_in_flight:
            when_in_flight()
        try:
            getattr(self._gloo, name)(*arguments).wait()
        except RuntimeError:
            self._has_lost_a_peer = True
            self._is_aborted.wait()
        return _Done()

    def allreduce(self, tensors, options):
        return self._run("allreduce", tensors, options)

    def broadcast(self, tensors, options):
        return self._run("broadcast", tensors, options)

    def allgather(self, outputs, inputs, *_options):
        return self._run("allgather", outputs, inputs)

    def barrier(self, *_options):
        return self._run("allreduce", [torch.zeros(1)])

    def abort(self):
        if self._is_aborting.is_set():
            raise dist.DistBackendError("the communicator has been aborted already")
        self._is_aborting.set()
        abort_has_begun.set()
        if not all(group._is_aborting.wait(PATIENCE) for group in list(_groups)):
            raise dist.DistBackendError("the abort waited in vain for another group's kernels")
        self._was_called_meanwhile.wait(ABORT_SECONDS)
        self._is_aborted.set()

    def shutdown(self):
        if self._has_lost_a_peer:
            self._is_aborted.wait()
        _groups.discard(self)


dist.Backend.register_backend(NAME, SlowNccl, devices=["cpu"])
