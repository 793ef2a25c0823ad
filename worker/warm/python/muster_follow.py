"""Follows a plan step by step, and decides for each whether it is sure to be the same if early."""

from __future__ import annotations

import os
import site
import sys

from muster_hazards import Guard, left_behind, shared_state
from muster_header import Header, is_at_import
from muster_imports import Capture, Done, import_early
from muster_modules import fingerprint, is_named, is_standard, location
from muster_plan import apply_changes, changes_between
from muster_record import WORTHWHILE_SECONDS, command_argument, variables_now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from muster_plan import Setup, Start, Step

# These are new for each process.
UNKNOWN_VARIABLES = {b"MASTER_PORT", b"MUSTER_SOCKET", b"TORCHELASTIC_ERROR_FILE"}
# Python shows none of these unless it is asked to.
SILENT_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)


class Follower:
    def __init__(
        self,
        setup: Setup,
        start: Start,
        remark: Callable[[str], None],
        start_afresh: Callable[[], NoReturn],
    ) -> None:
        self.setup, self.remark, self.start_afresh = setup, remark, start_afresh
        self.header = Header(os.fsencode(command_argument(start)) if sys.argv[0] == "-c" else b"")
        self.guard = Guard(setup.named, self.refuse)
        self.capture = Capture(start["settings"]["streams are one"])
        self.avoided = setup.avoided()
        self.seen: list[str] = []
        self.done: list[Done] = []
        self.unchecked: set[bytes] = set()  # Set by the script since its last checked import.
        self.changes = dict(start["changes"])  # All that the wrapper and the script have made.
        self.checked_changes = dict(self.changes)  # Those that a rank is compared on.
        self.stop = ""  # Why nothing more is imported.
        self.lost_seconds = 0.0
        self.current = "sitecustomize"

    def customize(self) -> None:
        """Runs the installation's sitecustomize, whose effects the rank gets before any other."""
        step: Any = {"name": "sitecustomize", "frames": []}
        done = self.customized = Done(step, is_checked=True)
        site.execsitecustomize()
        done.output, done.path_after = self.capture.take(), sys.path[:]
        done.changes = changes_between(done.variables, variables_now())

    def refuse(self, reason: str) -> NoReturn:
        """What an import has done cannot be undone."""
        self.guard.is_on = False
        self.setup.avoid(self.current, reason)
        self.start_afresh()

    def leave_out(self, step: Step, why: str) -> None:
        """Says so once, when it has come to matter."""
        has_told = self.lost_seconds >= WORTHWHILE_SECONDS
        self.unchecked.update(step["sets"])
        self.lost_seconds += step["seconds"]
        if self.lost_seconds >= WORTHWHILE_SECONDS and not has_told:
            self.remark(why)

    def take_script_s_changes(self, step: Step, is_in_header: bool) -> None:
        apply_changes(self.setup.with_secrets(step["changes"]), os.environb)
        self.changes.update(step["changes"])
        self.unchecked |= step["changes"].keys()
        if is_in_header:
            path = step["path"] or range(len(sys.path))
            sys.path[:] = [each if isinstance(each, str) else sys.path[each] for each in path]
            sys.argv[:] = step["argv"] or sys.argv
            os.chdir(step["folder"])

    def may_be_late(self, step: Step) -> bool:
        """A library's own late imports are meant to go unnoticed. The script's need not be."""
        if is_named(step["name"], self.setup.named):
            return True
        if step["issuer"]:
            return step["issuer"] in sys.modules and not step["has_failed"]
        top = step["name"].partition(".")[0]
        return top in getattr(sys, "stdlib_module_names", ()) and not step["has_failed"]

    def follow(self, step: Step) -> None:
        name = self.current = step["name"]
        self.seen.append(name)
        reason = self.avoided.get(name) or ("it initialises CUDA" if step["starts_cuda"] else "")
        if reason and not self.stop:
            self.stop = f"{name} and what follows it are not imported early, because {reason}"
        if self.stop:
            self.leave_out(step, self.stop)
            return
        is_in_header = self.header.has(step)
        self.take_script_s_changes(step, is_in_header)
        is_checked = is_in_header and is_at_import(step)
        if is_checked:
            self.unchecked.clear()
            self.checked_changes = dict(self.changes)
            self.header.rely()
        elif not is_in_header and not self.may_be_late(step):
            why = f"{name} is not imported early, because it comes after {self.header.end}"
            self.leave_out(step, why + "; import it ahead of that, or name it in --preload")
            return
        self.guard.is_trusted = is_named(name, self.setup.named)
        before = {} if is_checked or self.guard.is_trusted else shared_state()
        done = import_early(step, is_checked, self.guard, self.capture)
        if reason := self.hazard(done) or (before and self.disturbance(done, before)) or "":
            self.refuse(reason)
        self.done.append(done)

    def hazard(self, done: Done) -> str | None:
        if done.error and not (done.step["has_failed"] and not done.output):
            return f"it raises {type(done.error).__name__}"
        if done.step["has_failed"] and not done.error:
            return "it has been installed or fixed since the last start"
        if unknown := done.read & (UNKNOWN_VARIABLES | self.unchecked):
            return f"it reads {os.fsdecode(min(unknown))}, which is not known that early"
        return left_behind()

    def disturbance(self, done: Done, before: dict[str, object]) -> str | None:
        """How an import from the middle of the script would show, were it early."""
        done.output = [
            (fd, item)
            for fd, item in done.output
            if fd or sys.warnoptions or not issubclass(item.category, SILENT_WARNINGS)
        ]
        if done.output:
            return "it prints"
        if done.path_after[: len(done.path)] != done.path:
            return "it changes sys.path"
        after = shared_state()
        for effect, state in before.items():
            if after[effect] != state:
                return f"it {effect}"
        known = done.step["fingerprint"]
        are_standard = all(is_standard(location(sys.modules.get(name))) for name in done.modules)
        done.is_late = not are_standard
        if done.is_late and known != fingerprint(done.modules):
            return "it depends on what the script has done by then"
        return None
