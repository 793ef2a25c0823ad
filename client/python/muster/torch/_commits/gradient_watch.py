"""Keeps a commit's gradients from being cleared only because the function begins anew.

Ahead of the commit's loop that is certain, and they are put back. Within it, the script may be
one that clears unused gradients in every step, as a GAN does; any other is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle, unserializable_hook

from muster.torch._commits.loop import Part, is_within, parts_around_commit
from muster.torch._internals import version_of

# These are part of the checkpoint's format.
KEPT, CLEARED = "kept", "cleared"


def is_zero(gradient: torch.Tensor) -> bool:
    local = gradient.to_local() if hasattr(gradient, "to_local") else gradient
    return local.layout == torch.strided and not local.any()


class GradientWatch:
    def __init__(self) -> None:
        self.code: CodeType | None = None
        """Of the elastic function."""
        self.parts: tuple[Part | None, Part | None] = None, None
        """What lies ahead of the last commit's loops, and the innermost of them."""
        self.habits: set[str] = set()
        """What has become of a commit's gradients by the next backward pass or step."""
        self._versions: dict[torch.Tensor, int] = {}
        self._restored: Mapping[torch.Tensor, torch.Tensor] = {}
        self._hooks: list[RemovableHandle] = []
        self._replaced: dict[Any, Callable[..., None]] = {}

    def begin(self, gradients: Mapping[torch.Tensor, torch.Tensor], are_restored: bool) -> None:
        """By parameter. Restored ones are the commit's own copies."""
        self.end()
        self._restored = gradients if are_restored else {}
        self._versions = {p: version_of(p.grad) for p in gradients if p.grad is not None}
        hook = unserializable_hook(lambda _: self.note_use())
        self._hooks = [p.register_hook(hook) for p in self._versions if p.requires_grad]
        # PyTorch has no hook for this.
        for kind in (torch.nn.Module, torch.optim.Optimizer) if self._restored else ():
            self._replace_zero_grad(kind)

    def _replace_zero_grad(self, kind: Any) -> None:
        original = self._replaced[kind] = kind.zero_grad

        @functools.wraps(original)
        def zero_grad(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            ahead, innermost = self.parts
            if is_within(ahead, self.code):
                for parameter in self._cleared():
                    gradient = self._restored[parameter].to(parameter.device, copy=True)
                    parameter.grad, self._versions[parameter] = gradient, version_of(gradient)
            # The round after the commit would have come here too.
            elif self.habits != {KEPT} and is_within(innermost, self.code):
                for parameter in self._cleared():
                    del self._versions[parameter]

        kind.zero_grad = zero_grad

    def has_seen_nothing(self) -> bool:
        return not (self.habits or self._versions)

    def end(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for kind, original in self._replaced.items():
            kind.zero_grad = original
        self._versions, self._restored, self._hooks, self._replaced = {}, {}, [], {}

    def note_commit(self) -> None:
        self._check()
        self.parts = parts_around_commit(self.code)

    def note_use(self) -> None:
        self._check()
        if self._versions and not self._restored:
            self.habits.add(KEPT)
        self.end()

    def _cleared(self) -> list[torch.Tensor]:
        return [
            p
            for p, version in self._versions.items()
            if p.grad is None or (version_of(p.grad) != version and is_zero(p.grad))
        ]

    def _check(self) -> None:
        if not self._cleared():
            return
        were_restored = bool(self._restored)
        self.end()
        if not were_restored:
            self.habits.add(CLEARED)
        elif self.habits != {CLEARED}:
            raise RuntimeError(
                "the elastic function restarted and cleared its last commit's gradients, which "
                "the next step may have needed; call zero_grad() only right after a "
                "step, or commit right after one"
            )
