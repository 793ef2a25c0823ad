"""Counts the steps of one optimizer, and numbers them by its state where that has a count."""

from __future__ import annotations

import _thread
import _weakref
import sys

from muster_gpu import gpu
from muster_page import LOADING_SINCE, page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Another takes over once it has made this many steps in which the one that counts has made none.
STEPS_TO_TAKE_OVER = 16


def read_count(torch: Any, optimizer: Any) -> int | None:
    """As Adam keeps it for each parameter, and some optimizers for each group."""
    try:
        holders = [*optimizer.state.values(), *optimizer.param_groups]
        counts: list[Any] = [each.get("step") for each in holders if isinstance(each, dict)]
        tensors = [each for each in counts if type(each) is torch.Tensor]
        numbers = [each for each in counts if type(each) in (int, float)]
        numbers += [each.item() for each in tensors if each.is_cpu]
        on_gpu = [each for each in tensors if each.is_cuda][:1]
        if on_gpu and not torch.cuda.is_current_stream_capturing():
            numbers.append(on_gpu[0].item())
        count = int(max(numbers))
    except Exception:  # It has none, or is no optimizer as PyTorch's own are.
        return None
    return count if 0 < count < 1 << 40 else None


class Steps:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.counted: Any = None  # A weak reference.
        self.state = 0  # The id of that optimizer's, which loading replaces.
        self.number: int | None = None
        self.others: dict[int, int] = {}

    def add(self, optimizer: Any) -> None:
        if page.words[LOADING_SINCE]:  # PyTorch takes an empty step to have a state to load into.
            return
        counted = self.counted and self.counted()
        if counted is not optimizer:
            self.others[id(optimizer)] = steps = self.others.get(id(optimizer), 0) + 1
            if counted is not None and steps < STEPS_TO_TAKE_OVER:
                return
            self.counted, self.state = _weakref.ref(optimizer), 0
        self.others.clear()
        state = id(getattr(optimizer, "state", None))
        if state != self.state:
            self.state, self.number = state, read_count(self.torch, optimizer)
        elif self.number:
            self.number += 1
        page.thread = _thread.get_ident()
        gpu.end_step(optimizer)
        page.add_step(self.number)


class CompiledSteps:
    """A step that is compiled calls no hook. The next backward pass finds the weights changed."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.newest: Any = None  # A weak reference to an optimizer.
        self.version: int | None = None
        self.has_hook_run = False  # Since the last backward pass.
        self.misses_left = 0  # Something else may change the weights between the hook's steps.

    def before_backward(self) -> None:
        if self.has_hook_run:
            self.has_hook_run, self.version, self.misses_left = False, None, STEPS_TO_TAKE_OVER
            return
        optimizer = self.newest and self.newest()
        try:
            weights = reversed(optimizer.param_groups[0]["params"])
            version = next(each for each in weights if each.requires_grad)._version
        except Exception:  # There is none, or it is no optimizer as PyTorch's own are.
            return
        has_changed, self.version = self.version not in (None, version), version
        if has_changed and self.misses_left:
            self.misses_left -= 1
        elif has_changed:
            self.steps.add(optimizer)


def count_steps(torch: Any) -> Callable[[], None]:
    """Returns what is to be called before each backward pass."""
    is_traced, steps = torch.compiler.is_dynamo_compiling, Steps(torch)
    compiled, plain = CompiledSteps(steps), torch.optim.Optimizer.add_param_group

    def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not is_traced():
            compiled.has_hook_run = True
            steps.add(optimizer)

    def add_param_group(self: Any, param_group: Any) -> Any:
        if not is_traced():
            compiled.newest, compiled.version = _weakref.ref(self), None
        return plain(self, param_group)

    add_param_group.__doc__ = plain.__doc__
    torch.optim.Optimizer.add_param_group = add_param_group
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step)
    return compiled.before_backward
