"""Makes Hugging Face's accelerate, which learns its rank and size once, learn them again."""

from __future__ import annotations

import os
import sys
from typing import Any

from muster.torch._group import Group


def _singletons() -> list[dict[str, Any]]:
    """Those that are filled in."""
    module = sys.modules.get("accelerate.state")
    names = "PartialState", "AcceleratorState", "GradientState"
    states = [getattr(module, name)._shared_state for name in names] if module else []
    return [state for state in states if state]


class AccelerateReset:
    def __init__(self) -> None:
        self._place: tuple[int, int] | None = None
        self._is_made_inside = not _singletons()

    def follow(self, group: Group) -> None:
        """Before each entry. An Accelerator from above the function stays while it is right."""
        before, self._place = self._place, (group.rank, group.size)
        if not before or not (self._is_made_inside or before != self._place):
            return
        if (states := _singletons()) and group.device.type == "cuda":
            # It chooses its GPU by this, and a survivor's local rank may have changed.
            os.environ["LOCAL_RANK"] = str(group.device.index)
        for state in states:
            state.clear()
