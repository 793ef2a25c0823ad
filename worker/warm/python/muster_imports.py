"""Does one import early, and holds back what the script could see of it, for its proper time."""

from __future__ import annotations

import gc
import os
import sys
import warnings

from muster_modules import modules_since, namespace, settings_around
from muster_plan import FOLDER, apply_changes, changes_between
from muster_record import variables_now
from muster_start import open_descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from muster_hazards import Guard
    from muster_plan import Changes, Step

# With it, torch.cuda.is_available() answers without initialising CUDA.
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
EVERY_WARNING = ("always", None, Warning, None, 1 << 30)
ANY_LINE = ("always", None, Warning, None, 0)
internals: Any = warnings


class Done:
    """What an import found, and what it did."""

    def __init__(self, step: Step, is_checked: bool) -> None:
        self.step = step
        self.is_checked = is_checked  # The script is held to what it found, at its statement.
        self.variables, self.path, self.folder = variables_now(), sys.path[:], os.getcwd()
        self.is_late = False  # A library's, to be checked when it comes to it.
        self.argv = sys.argv[:]
        self.settings = settings_around(step["name"], step.get("issuer", ""))
        self.read: set[bytes] = set()
        self.modules: list[str] = []
        self.error: BaseException | None = None
        self.changes: Changes = {}
        self.path_after: list[str] = []
        self.output: list[tuple[int, Any]] = []  # Bytes for a descriptor, or a warning for 0.
        self.filters: tuple[list[Any], list[Any]] = ([], [])  # Put in front, and behind.


class Capture:
    """Stands in for standard output and error until the process is a rank."""

    def __init__(self, are_one: bool) -> None:
        self.places = {1: 0} if are_one else {1: 0, 2: 0}
        for fd in self.places:
            path = f"{FOLDER}/output-{os.getpid()}"
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
            os.unlink(path)
            os.dup2(file, fd)
            os.close(file)
        if are_one:
            os.dup2(1, 2)

    def take(self) -> list[tuple[int, Any]]:
        for stream in sys.__stdout__, sys.__stderr__:
            if stream:
                stream.flush()
        found = []
        for fd, place in self.places.items():
            if data := os.pread(fd, os.fstat(fd).st_size - place, place):
                self.places[fd] += len(data)
                found.append((fd, data))
        return found

    def copies(self) -> dict[int, int]:
        """The descriptors that imports have made of the two, with the one that each stands for."""
        return {
            copy: fd
            for copy, status in open_descriptors().items()
            for fd in self.places
            if copy > 2 and os.path.samestat(status, os.fstat(fd))
        }


def is_asked_by(module: str) -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__") == module)


class Watched(os._Environ):  # type: ignore[type-arg]
    read: set[bytes]
    has_listed: bool
    listed: list[Any]  # The last comes next.

    def __iter__(self) -> Any:
        names = list(super().__iter__())
        Watched.listed, Watched.has_listed = names[::-1], True
        return iter(names)

    def __getitem__(self, name: Any) -> Any:
        if name == NVML_CHECK and is_asked_by("torch.cuda"):
            return "1"
        # Copying the whole environment, as for a subprocess, is no interest in one variable.
        if Watched.listed[-1:] == [name]:
            Watched.listed.pop()
        else:
            Watched.read.add(self.encodekey(name))
        return super().__getitem__(name)


def statement_for(step: Step) -> tuple[Any, dict[str, Any]]:
    """Warnings and log records name the importer, so this passes for the script's own line."""
    frames: Any = step["frames"] or [("__main__", ("<muster>", b""), 0, 1, 0, 0)]
    module, (path, _), _, line, _, _ = frames[-1]
    code = compile("\n" * (line - 1) + f"__import__({step['name']!r})", path, "exec")
    return code, {"__name__": module, "__file__": path}


def freeze_survivors(phase: str, _counts: object) -> None:
    """Passing again and again over what they have made would take a sixth of the imports' time.

    Turning the collector off would do too, but an import could see that, or do so itself.
    """
    if phase == "stop":
        gc.freeze()


def run_watched(done: Done, guard: Guard) -> None:
    guard.note_search_path()
    guard.statement, names = statement_for(done.step)
    Watched.read, Watched.listed, Watched.has_listed = done.read, [], False
    os.environ.__class__ = os.environb.__class__ = Watched
    count, guard.is_on = len(sys.modules), True
    try:
        exec(guard.statement, names)
    except BaseException as error:
        done.error = error
    guard.is_on = False
    os.environ.__class__ = os.environb.__class__ = os._Environ
    guard.forget_what_is_gone()
    done.modules = modules_since(count)
    variables = list(os.environ)
    for name in done.modules:  # What it has kept from a listing, it has read.
        for value in list(namespace(sys.modules.get(name)).values()):
            if type(value) is dict and Watched.has_listed:
                done.read |= {os.fsencode(key) for key in variables if key in value}


def import_early(step: Step, is_checked: bool, guard: Guard, capture: Capture) -> Done:
    done = Done(step, is_checked)
    done.output += capture.take()

    def hold_warning(message: object) -> None:
        done.output += [*capture.take(), (0, message)]

    # The script's own filters decide later, and the first of these two only marks the place.
    filters, show = internals.filters[:], internals._showwarnmsg_impl
    internals.filters[:], internals._showwarnmsg_impl = [EVERY_WARNING, ANY_LINE], hold_warning
    internals._filters_mutated()
    gc.callbacks.append(freeze_survivors)
    run_watched(done, guard)
    gc.callbacks[:] = [each for each in gc.callbacks if each is not freeze_survivors]
    gc.unfreeze()
    added = [each for each in internals.filters if each is not ANY_LINE]
    place = added.index(EVERY_WARNING) if EVERY_WARNING in added else len(added)
    done.filters = added[:place], added[place + 1 :]
    internals.filters[:], internals._showwarnmsg_impl = filters, show
    internals._filters_mutated()

    done.output += capture.take()
    done.changes, done.path_after = changes_between(done.variables, variables_now()), sys.path[:]
    return done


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
