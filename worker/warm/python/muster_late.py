"""In a warm rank: sees a library come to a late import, and checks what that was done under.

Python calls `_lock_unlock_module` for each import of a module that is marked as initialising. So
the modules stay in `sys.modules`, and nothing is paid once they have been reached.
"""

from __future__ import annotations

import os
import sys

from muster_imports import take_effect
from muster_modules import namespace, settings_around
from muster_plan import apply_changes
from muster_record import bootstrap, variables_now

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from muster_imports import Done
    from muster_record import Recorder


def own_specs(done: Done) -> dict[str, Any]:
    specs = {name: namespace(sys.modules.get(name)).get("__spec__") for name in done.modules}
    return {name: spec for name, spec in specs.items() if getattr(spec, "name", None) == name}


def difference(done: Done) -> str | None:
    """A setting that the last rank had too is known to make none."""
    variables = variables_now()
    for name in sorted(done.read):
        if variables.get(name) != done.variables.get(name):
            return os.fsdecode(name)
    for key, value in settings_around(done.step["name"], done.step["issuer"]).items():
        if value not in (done.settings.get(key, value), done.step["settings"].get(key)):
            return key
    return None


class LateImports:
    def __init__(self, pending: list[Done], recorder: Recorder) -> None:
        self.pending, self.recorder = pending, recorder
        self.owners: dict[str, Done] = {}
        self.detached: dict[str, object] = {}  # Or `from package import it` would not import.
        self.fallbacks: dict[str, Any] = {}  # The packages' own __getattr__.
        for done in pending:
            for name, spec in own_specs(done).items():
                self.owners[name], spec._initializing = done, True
        for name, done in self.owners.items():
            if self.owners.get(name.rpartition(".")[0]) is not done:
                self.detach(name)
        self.plain = bootstrap._lock_unlock_module
        bootstrap._lock_unlock_module = self.on_import

    def detach(self, name: str) -> None:
        parent, _, child = name.rpartition(".")
        names = namespace(sys.modules.get(parent))
        if names.get(child) is not sys.modules[name]:
            return
        self.detached[name] = names.pop(child)
        if parent in self.fallbacks:
            return
        fallback = self.fallbacks[parent] = names.get("__getattr__")

        def __getattr__(attribute: str) -> Any:
            """For code that a late import has already put elsewhere."""
            if f"{parent}.{attribute}" in self.detached:
                self.on_import(f"{parent}.{attribute}")
                return names[attribute]
            if fallback:
                return fallback(attribute)
            raise AttributeError(f"module {parent!r} has no attribute {attribute!r}")

        names["__getattr__"] = __getattr__

    def release(self, done: Done, is_kept: bool) -> None:
        self.pending.remove(done)
        for name, spec in own_specs(done).items():
            spec._initializing = False
            self.owners.pop(name, None)
            parent, _, child = name.rpartition(".")
            if name not in self.detached:
                continue
            module, names = self.detached.pop(name), namespace(sys.modules.get(parent))
            if is_kept:
                names[child] = module
            if not any(each.rpartition(".")[0] == parent for each in self.detached):
                names.pop("__getattr__", None)
                if fallback := self.fallbacks.pop(parent):
                    names["__getattr__"] = fallback
        if not self.pending:
            bootstrap._lock_unlock_module = self.plain

    def on_import(self, name: str) -> None:
        while name in self.owners:  # It may rest on those before it.
            done = self.pending[0]
            if changed := difference(done):
                self.import_again(name, changed)
                return
            self.release(done, is_kept=True)
            take_effect(done)
            apply_changes(done.changes, self.recorder.variables)
        self.plain(name)

    def import_again(self, name: str, changed: str) -> None:
        """A library that cannot bear that fails this one rank, which is better than a wrong one."""
        stale, first = sys.modules[name], self.pending[0].step["name"]
        self.recorder.guarded(self.recorder.setup.avoid, first, f"it depends on {changed}")
        print(
            f"[muster: {first} is imported again, because {changed} has changed]", file=sys.stderr
        )
        for done in self.pending[::-1]:
            self.release(done, is_kept=False)
            self.recorder.steps.remove(done.step)
            for each in done.modules:
                sys.modules.pop(each, None)
        __import__(name)
        namespace(stale).clear()  # The statement that is under way has that one in hand.
        namespace(stale).update(namespace(sys.modules[name]))
