"""Carries an elastic function's numbers from one entry to the next.

After a reset at the last commit the function's loop does not run, and `return loss.item()` would
find no `loss`. So each entry begins with the numbers that the last one ended with. They are put in
as a debugger would do it, by a trace function, which is removed as soon as the function starts.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch


def _is_number(value: object) -> bool:
    if type(value) is torch.Tensor:
        return value.numel() == 1 and value.layout == torch.strided and not value.is_meta
    return type(value) in (bool, int, float)


class Locals:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.code = getattr(inspect.unwrap(function), "__code__", None)
        self._numbers: dict[str, Any] = {}

    def for_peers(self) -> dict[str, Any]:
        return {n: v.cpu() if torch.is_tensor(v) else v for n, v in self._numbers.items()}

    def adopt(self, numbers: dict[str, Any]) -> None:
        """A peer's stand in for those that this rank lacks."""
        self._numbers = {**numbers, **self._numbers}

    @contextlib.contextmanager
    def carried(self) -> Iterator[None]:
        """Around one call of the function."""
        frames: list[FrameType] = []
        tracer = sys.gettrace()

        def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
            if frame.f_code is self.code:
                sys.settrace(tracer)
                frames.append(frame)
                variables = frame.f_locals
                for name, number in self._numbers.items():
                    variables.setdefault(name, number)
            return tracer(frame, event, argument) if tracer else None

        sys.settrace(on_call)
        try:
            yield
        finally:
            if frames:
                self._keep(frames.pop())
            else:
                sys.settrace(tracer)

    def _keep(self, frame: FrameType) -> None:
        self._numbers = {
            name: value.detach() if torch.is_tensor(value) else value
            for name, value in frame.f_locals.items()
            if _is_number(value)
        }
