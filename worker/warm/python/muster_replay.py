"""In a warm rank: lets each early import take effect when the script comes to its statement."""

from __future__ import annotations

import builtins
import os
import sys

from muster_imports import take_effect
from muster_late import LateImports
from muster_plan import changes_between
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
                self.give_up(done.step["name"], str(what))

    def give_up(self, name: str, what: str) -> NoReturn:
        # Once may be a resize. Twice is the script's way, and then its header should run once.
        setup = self.recorder.setup
        setup.avoid(name if "?" + name in setup.avoided() else "?" + name, f"{what} keeps changing")
        self.start_cold(f"{what} is not what it was when {name} was imported")

    def end_if_through(self) -> None:
        if any(done.is_checked for done in self.pending):
            return
        late, self.pending = self.pending, []
        if builtins.__import__ is self:
            builtins.__import__ = self.plain
        for done in late:
            if not done.is_late:
                take_effect(done)
        if late := [done for done in late if done.is_late]:
            LateImports(late, self.recorder)
        self.recorder.mark()
        self.recorder.guarded(self.recorder.publish)
        self.on_end()
