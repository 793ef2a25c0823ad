"""In a warm rank: lets each early import take effect when the script comes to its statement."""

from __future__ import annotations

import builtins
import os
import sys

from muster_imports import internals
from muster_modules import namespace
from muster_plan import apply_changes, changes_between
from muster_record import variables_now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any, NoReturn

    from muster_imports import Done
    from muster_plan import Variables
    from muster_record import Recorder


def differing_variable(seen: Variables, now: Variables, harmless: set[bytes]) -> str | None:
    names = changes_between(seen, now).keys() - harmless
    return os.fsdecode(min(names)) if names else None


def warn_again(held: Any) -> None:
    modules = (namespace(module) for module in list(sys.modules.values()))
    names = next((each for each in modules if each.get("__file__") == held.filename), None)
    if names is None:
        names = namespace(sys.modules["__main__"]) if held.filename == "<string>" else {}
    where = held.filename, held.lineno, names.get("__name__", held.filename)
    registry = names.setdefault("__warningregistry__", {})
    internals.warn_explicit(held.message, held.category, *where, registry)


def take_effect(done: Done) -> None:
    apply_changes(done.changes, os.environb)
    if done.is_checked:
        sys.path[:] = done.path_after
    else:
        sys.path += [entry for entry in done.path_after if entry not in done.path]
    for fd, item in done.output:
        if not fd:
            warn_again(item)
        elif stream := sys.__stdout__ if fd == 1 else sys.__stderr__:
            stream.flush()
            stream.buffer.write(item)
    front, back = done.filters
    if front or back:
        rest = [each for each in internals.filters if each not in front]
        internals.filters[:] = front + rest + [each for each in back if each not in rest]
        internals._filters_mutated()


def place_of(done: Done) -> tuple[str, int, int] | None:
    frames = done.step["frames"]
    if not done.is_checked or not frames:
        return None
    _, (path, _), _, line, instruction, _ = frames[-1]
    return path, line, instruction


class Replay:
    """Stands in for `__import__` until the script is through its header."""

    def __init__(
        self,
        pending: list[Done],
        rank_variables: set[bytes],
        recorder: Recorder,
        start_cold: Callable[[str], NoReturn],
        on_end: Callable[[], None],
    ) -> None:
        self.pending, self.rank_variables, self.recorder = pending, rank_variables, recorder
        self.start_cold, self.on_end = start_cold, on_end
        self.plain = builtins.__import__
        builtins.__import__ = self
        while self.pending and self.pending[0].step["frames"] == []:  # Before the first line.
            take_effect(self.pending.pop(0))
        recorder.mark()
        self.end_if_through()

    @property
    def __call__(self) -> Any:
        """A property, so that the import itself runs under no frame of ours."""
        self.on_statement(sys._getframe().f_back)
        return self.plain

    def on_statement(self, frame: FrameType | None) -> None:
        place = frame and (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
        places = [place_of(done) for done in self.pending]
        if not place or place not in places:
            return
        count = len(places) - places[::-1].index(place)
        due, self.pending = self.pending[:count], self.pending[count:]
        for done in due:
            if done.is_checked:
                self.check(done)
            take_effect(done)
        self.recorder.mark()
        self.end_if_through()

    def check(self, done: Done) -> None:
        variable = differing_variable(
            done.variables, variables_now(), self.rank_variables - done.read
        )
        for what, differs in (
            (variable, variable),
            ("sys.path", sys.path != done.path),
            ("sys.argv", sys.argv != done.argv),
            ("the working folder", os.getcwd() != done.folder),
        ):
            if differs:
                self.start_cold(f"{what} is not what it was when {done.step['name']} was imported")

    def end_if_through(self) -> None:
        if any(done.is_checked for done in self.pending):
            return
        late, self.pending = self.pending, []
        if builtins.__import__ is self:
            builtins.__import__ = self.plain
        for done in late:
            take_effect(done)
        self.recorder.mark()
        self.recorder.guarded(self.recorder.publish)
        self.on_end()
