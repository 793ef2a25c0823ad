"""Tells the gradients that are still being accumulated from those that a step has used."""

from __future__ import annotations

import functools
import time
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from muster.torch._commits.gradient_watch import GradientWatch, is_zero
from muster.torch._contents import parameters
from muster.torch._internals import version_of

# A commit waits no longer than this for an optimizer's step.
LONGEST_WAIT = 600
# One with shards does, unless so many commits have also passed over a step.
MOST_STEPS_MISSED = 100

_trackers: weakref.WeakSet[Gradients] = weakref.WeakSet()


@functools.cache
def _hear_of_steps() -> None:
    """Of every optimizer, since one that has no state need not be in the State."""

    def after_step(optimizer: Optimizer, *_: object) -> None:
        for tracker in _trackers:
            tracker.note_step(optimizer)

    def before_step(*_: object) -> None:
        for tracker in _trackers:
            tracker.watch.note_use()

    register_optimizer_step_pre_hook(before_step)
    register_optimizer_step_post_hook(after_step)


class Gradients:
    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = items
        self._sharded: list[object] = []
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._used: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}
        self._has_run_sharded = False
        self.watch = GradientWatch()
        self.note_commit()
        _trackers.add(self)
        _hear_of_steps()

    def note_commit(self) -> None:
        self._has_stepped, self._committed_at = False, time.monotonic()
        self._steps_missed, self._is_step_new = 0, False

    def begin_watch(self, gradients: Mapping[int, torch.Tensor], are_restored: bool) -> None:
        every = self._parameters() if gradients else []
        self.watch.begin({every[n]: each for n, each in gradients.items()}, are_restored)

    def include(self, model: torch.nn.Module, optimizers: Iterable[Optimizer]) -> None:
        """Sharded objects, until the generation ends."""
        self._sharded = [model, *optimizers]
        # Without a reduction, FSDP keeps what it accumulates out of sight.
        model.register_forward_hook(self._note_forward)

    def exclude_sharded(self) -> None:
        self._sharded, self._has_run_sharded = [], False

    def _note_forward(self, model: torch.nn.Module, *_: object) -> None:
        self._has_run_sharded |= model.training and torch.is_grad_enabled()

    def _objects(self) -> list[object]:
        return [*(self._items[name] for name in sorted(self._items)), *self._sharded]

    def _optimizers(self) -> set[Optimizer]:
        return {*self._stepped, *(o for o in self._objects() if isinstance(o, Optimizer))}

    def _parameters(self) -> list[torch.Tensor]:
        """In the same order in every rank."""
        return list({id(p): p for item in self._objects() for p in parameters(item)}.values())

    def note_step(self, optimizer: Optimizer) -> None:
        self._stepped.add(optimizer)
        self._has_stepped = self._is_step_new = True
        self._has_run_sharded = False
        waiting = {id(p) for other in self._optimizers() - {optimizer} for p in parameters(other)}
        waiting -= set(map(id, parameters(optimizer))) if waiting else set()
        for parameter in self._parameters():
            if id(parameter) not in waiting and (gradient := parameter.grad) is not None:
                self._used[id(parameter)] = weakref.ref(gradient), version_of(gradient)

    def _is_used(self, parameter: torch.Tensor, gradient: torch.Tensor) -> bool:
        reference, version = self._used.get(id(parameter), (None, 0))
        return reference is not None and reference() is gradient and version == version_of(gradient)

    def unused(self) -> dict[int, torch.Tensor]:
        """By the parameter's number."""
        found = {
            number: parameter.grad
            for number, parameter in enumerate(self._parameters())
            if parameter.grad is not None and not self._is_used(parameter, parameter.grad)
        }
        return {} if all(map(is_zero, found.values())) else found

    def awaits_step(self, unused: Collection[int]) -> bool:
        """Whether a commit now falls between micro-batches, and one after a step is to come."""
        # Commits that pass over a step may do so for ever. Only sharded state has no other way.
        is_in_step = self._has_run_sharded or (bool(unused) and not self._has_stepped)
        if not is_in_step or not self._optimizers():
            return False
        is_overdue = time.monotonic() - self._committed_at >= LONGEST_WAIT
        if not self._sharded:
            return not is_overdue
        self._steps_missed += self._is_step_new
        self._is_step_new = False
        if is_overdue and self._steps_missed >= MOST_STEPS_MISSED:
            raise RuntimeError(
                "shards can only be saved between steps, and for ten minutes every commit has "
                "been within one; commit right after optimizer.step()"
            )
        return True

    def has_moved_on(self) -> bool:
        """Whether sharded state has been trained since the last commit."""
        return self._has_stepped or self._has_run_sharded

    def averaged(self, numbers: Iterable[int]) -> dict[int, torch.Tensor]:
        """A collective. DDP will average them anyway, so any rank can go on from these."""
        every, found = self._parameters(), {}
        for number in numbers:
            own = every[number].grad
            found[number] = torch.zeros_like(every[number]) if own is None else own.clone()
            dist.all_reduce(found[number].div_(dist.get_world_size()))
        return found

    def restore(self, saved: Mapping[int, torch.Tensor]) -> None:
        self.watch.end()
        for number, parameter in enumerate(self._parameters()):
            parameter.grad = None
            if number in saved:
                parameter.grad = saved[number].to(parameter.device, copy=True)
        self.note_commit()
