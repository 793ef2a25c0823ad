"""Puts back a commit's gradients if the script clears them only because it begins anew.

Some scripts clear unused gradients in every step, as a GAN does. So this goes by what the script
has done after its other commits.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.utils.hooks import RemovableHandle, unserializable_hook

from muster._agent import warn
from muster.torch._internals import version_of

# These are part of the checkpoint's format.
KEPT, CLEARED = "kept", "cleared"


def is_zero(gradient: torch.Tensor) -> bool:
    local = gradient.to_local() if hasattr(gradient, "to_local") else gradient
    return local.layout == torch.strided and not local.any()


class GradientWatch:
    def __init__(self) -> None:
        self.has_optimizer = False
        self.habits: set[str] = set()
        """What has become of a commit's gradients by the next backward pass or step."""
        self._versions: dict[torch.Tensor, int] = {}
        self._restored: Mapping[torch.Tensor, torch.Tensor] = {}
        self._hooks: list[RemovableHandle] = []

    def begin(self, gradients: Mapping[torch.Tensor, torch.Tensor], are_restored: bool) -> None:
        """By parameter. Restored ones are the commit's own copies."""
        self.end()
        self._restored = gradients if are_restored else {}
        self._versions = {p: version_of(p.grad) for p in gradients if p.grad is not None}
        hook = unserializable_hook(lambda _: self.note_use())
        self._hooks = [p.register_hook(hook) for p in self._versions if p.requires_grad]

    def has_seen_nothing(self) -> bool:
        return not (self.habits or self._versions)

    def end(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._versions, self._restored, self._hooks = {}, {}, []

    def note_use(self) -> None:
        self.check()
        if self._versions and not self._restored:
            self.habits.add(KEPT)
        self.end()

    def check(self) -> None:
        cleared = [
            p
            for p, version in self._versions.items()
            if p.grad is None or (version_of(p.grad) != version and is_zero(p.grad))
        ]
        if not cleared:
            return
        if not self._restored:
            self.habits.add(CLEARED)
        # Without an optimizer, gradients that have been used look the same.
        elif self.habits == {KEPT} and self.has_optimizer:
            for parameter in cleared:
                parameter.grad = self._restored[parameter].to(parameter.device, copy=True)
            warn("the elastic function cleared its last commit's gradients; they are put back")
        elif self.habits != {CLEARED}:
            warn(
                "the elastic function cleared its last commit's gradients; if a step was still to "
                "use them, call zero_grad() only after a step, or commit right after one"
            )
        self.end()
