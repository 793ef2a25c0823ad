"""The last commit, kept in memory."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence

import torch
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from muster.torch._group import Group, device
from muster.torch._internals import version_of
from muster.torch._packing import Packed, fits

SAMPLES_PER_TENSOR = 8


def _copy(tensor: torch.Tensor, buffer: torch.Tensor | None) -> torch.Tensor:
    return buffer.copy_(tensor) if buffer is not None and fits(buffer, tensor) else tensor.clone()


def weights_of(objects: Collection[object]) -> Iterator[torch.Tensor]:
    """What only an optimizer's step should change. A module's buffers change in its forward."""
    for item in objects:
        if isinstance(item, torch.nn.Module):
            yield from item.parameters()
        elif isinstance(item, Optimizer):
            for entry in item.state.values():
                values = entry.values() if isinstance(entry, dict) else ()
                yield from (value for value in values if isinstance(value, torch.Tensor))


def sample(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """A few values of each, since a write through `.data` leaves the version as it was."""
    kinds: dict[object, list[torch.Tensor]] = {}
    for tensor in tensors:
        count = min(tensor.numel(), SAMPLES_PER_TENSOR)
        if count > 1:
            spread = tensor.as_strided((count,), (tensor.numel() // count,))
            kinds.setdefault((tensor.device, tensor.dtype), []).append(spread)
    return [torch.cat(parts).view(torch.uint8) for parts in kinds.values()]


class _UncopiedWeights:
    """Weights that a commit refers to without copying them. It is good until they change."""

    def __init__(
        self,
        tensors: Sequence[torch.Tensor],
        objects: Collection[object],
        lock: threading.Condition,
    ) -> None:
        self._tensors, self._lock = tensors, lock
        self._versions = [version_of(tensor) for tensor in tensors]
        self._samples = sample(tensors)
        self._has_stepped = False
        self._hooks: list[RemovableHandle] = [
            item.register_step_pre_hook(self._before_step)
            for item in objects
            if isinstance(item, Optimizer)
        ]

    def _before_step(self, *_: object) -> None:
        if Group.current and not self._has_stepped:
            Group.current.confirm_results()
        with self._lock:
            self._has_stepped = True

    def is_intact(self) -> bool:
        return (
            not self._has_stepped
            and self._versions == [version_of(tensor) for tensor in self._tensors]
            and all(map(torch.equal, self._samples, sample(self._tensors)))
        )

    def end(self) -> None:
        for hook in self._hooks:
            hook.remove()


class Snapshot:
    def __init__(self, copies_weights: bool) -> None:
        self.copies_weights = copies_weights
        self.lock = threading.Condition()
        """Another thread may be saving it. Hold this to change it, and notify afterwards."""
        self._packed: Packed | None = None
        self._buffers: dict[int, torch.Tensor] = {}
        self._uncopied: _UncopiedWeights | None = None
        self._copied: torch.cuda.Event | None = None

    @torch.no_grad()
    def take(self, packed: Packed, objects: Collection[object]) -> None:
        """`objects` are those whose state_dicts are among the contents."""
        tensors = packed.tensors
        skipped = (
            set() if self.copies_weights else {weight.data_ptr() for weight in weights_of(objects)}
        )
        # If the copying fails half-way, there is no snapshot.
        self._packed = None
        old, self._buffers = self._buffers, {}
        for index, tensor in enumerate(tensors):
            if tensor.data_ptr() not in skipped:
                self._buffers[index] = _copy(tensor, old.pop(index, None))
        if self._uncopied:
            self._uncopied.end()
        if not self.copies_weights:
            uncopied = [tensor for i, tensor in enumerate(tensors) if i not in self._buffers]
            self._uncopied = _UncopiedWeights(uncopied, objects, self.lock)
        kept = [self._buffers.get(i, t) for i, t in enumerate(tensors)]
        self._packed = packed._replace(tensors=kept)
        if any(tensor.is_cuda for tensor in kept):
            self._copied = torch.cuda.current_stream(device()).record_event()

    @contextlib.contextmanager
    def reading_aside(self) -> Iterator[None]:
        """For another thread. The stream that trains may be waiting for a peer that has gone."""
        stream = None
        if self._copied:
            stream = torch.cuda.Stream(device())
            stream.wait_event(self._copied)
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            yield

    def give_up(self) -> dict[int, torch.Tensor]:
        """Returns its buffers, so that the next contents need no memory of their own."""
        buffers, self._buffers, self._packed = self._buffers, {}, None
        return buffers

    def adopt(self, packed: Packed) -> None:
        """Takes the tensors for its buffers, which the next take() then uses again."""
        self._buffers = dict(enumerate(packed.tensors))

    def is_intact(self) -> bool:
        return self._packed is not None and (self._uncopied is None or self._uncopied.is_intact())

    def packed(self) -> Packed:
        """To be read, and not kept."""
        assert self._packed
        return self._packed
