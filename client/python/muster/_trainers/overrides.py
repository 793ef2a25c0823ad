"""Changing what a framework's objects do, where a callback has no hook."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Callable, TypeVar

T = TypeVar("T")


class Overrides:
    """Methods replaced on single objects. A replacement gets the original as first argument."""

    def __init__(self) -> None:
        self._replaced: list[tuple[object, str, Any]] = []

    def add(self, target: object, name: str, replacement: Callable[..., Any]) -> None:
        self._replaced.append((target, name, vars(target).get(name)))
        setattr(target, name, functools.partial(replacement, getattr(target, name)))

    def undo(self) -> None:
        while self._replaced:
            target, name, before = self._replaced.pop()
            if before is None:
                delattr(target, name)
            else:
                setattr(target, name, before)


class Iterated:
    """The same as `target`, except for what iterating over it gives."""

    def __init__(self, target: Any, iterate: Callable[[], Iterator[Any]]) -> None:
        self._target = target
        self._iterate = iterate

    def __iter__(self) -> Iterator[Any]:
        return self._iterate()

    def __len__(self) -> int:
        return len(self._target)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_target"), name)


def copy_with(original: T, **changes: object) -> T:
    """A shallow copy. It goes round __setattr__, which a DataLoader uses to refuse changes."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **changes)
    return copy
