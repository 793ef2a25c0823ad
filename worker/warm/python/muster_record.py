"""Notes what a rank imports, in what order and under what conditions, for its successor."""

from __future__ import annotations

import _thread
import os
import sys
import time

from muster_modules import (
    fingerprint,
    is_installed,
    is_named,
    location,
    modules_since,
    namespace,
    settings_around,
)
from muster_plan import BUSY, changes_between, digest, read_file
from muster_start import first_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from muster_plan import Setup, Source, Start, Step, Variables

bootstrap: Any = sys.modules["_frozen_importlib"]
PathFinder: Any = sys.modules["_frozen_importlib_external"].PathFinder

# Quicker imports are not worth a second process.
WORTHWHILE_SECONDS = 0.25
ENTRY_SCRIPT_BYTES = 1024
FRAMES_MAX = 12
STEPS_MAX = 2000


def variables_now() -> Variables:
    return dict(vars(os.environ)["_data"])


def resident_bytes() -> int:
    return int(read_file("/proc/self/statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def has_cuda_context() -> bool:
    """A context takes GPU memory, so an early interpreter must not find this out by trying."""
    return bool(namespace(sys.modules.get("torch.cuda")).get("_initialized"))


def is_import_machinery(frame: FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name.startswith(("importlib", "_frozen_importlib", "zipimport", "runpy", "muster_"))


def command_argument(start: Start) -> str:
    """What follows -m or -c, which Python has taken out of sys.argv."""
    word = os.fsdecode(start["argv"][-len(sys.argv)])
    return word.partition(sys.argv[0][1])[2] if word.startswith("-") else word


def entry_packages(start: Start) -> set[str]:
    """The program itself is the user's code, wherever it is installed."""
    if sys.argv[0] == "-m":
        return {command_argument(start).partition(".")[0]}
    if os.path.basename(os.path.dirname(sys.argv[0])) != "bin" or not os.path.isfile(sys.argv[0]):
        return set()
    lines = [line.split() for line in read_file(sys.argv[0]).splitlines()]
    found = {words[1].partition(b".")[0] for words in lines if words[:1] == [b"from"] and words[1:]}
    return set(map(os.fsdecode, found)) if os.stat(sys.argv[0])[6] < ENTRY_SCRIPT_BYTES else set()


class Recorder:
    def __init__(self, setup: Setup, start: Start) -> None:
        self.setup, self.start = setup, start
        self.library_path = first_variables().get(b"LD_LIBRARY_PATH", b"")
        self.steps: list[Step] = []
        self.own = {"__main__", *entry_packages(start)}
        self.sources: dict[str, Source] = {}
        if sys.argv[0] == "-c":
            self.sources["<string>"] = "<string>", digest(os.fsencode(command_argument(start)))
        self.pid, self.thread = os.getpid(), _thread.get_ident()
        self.is_on = True
        self.busy_words = 0
        self.mark()

    def mark(self) -> None:
        """What changes from here to the next step is the script's doing."""
        self.variables, self.path, self.argv = variables_now(), sys.path[:], sys.argv[:]
        self.finished: list[Source] = []

    def install(self) -> None:
        plain = bootstrap._find_and_load

        def _find_and_load(name: str, import_: Any, *args: Any, **kwargs: Any) -> Any:
            if name in sys.modules or not self.is_on or _thread.get_ident() != self.thread:
                return plain(name, import_, *args, **kwargs)
            step = self.guarded(self.begin, name, sys._getframe().f_back)
            if step:
                bootstrap._find_and_load = plain  # What it imports in turn costs nothing more.
            count, began = len(sys.modules), time.perf_counter()
            try:
                return plain(name, import_, *args, **kwargs)
            finally:
                if step and bootstrap._find_and_load is plain:
                    bootstrap._find_and_load = _find_and_load
                self.guarded(self.end, name, step, count, time.perf_counter() - began)

        # Python leaves the frames of that file out of tracebacks and warnings.
        code = _find_and_load.__code__
        _find_and_load.__code__ = code.replace(co_filename=plain.__code__.co_filename)
        bootstrap._find_and_load = _find_and_load

    def guarded(self, function: Any, *args: Any) -> Any:
        """Whatever goes wrong here, the job goes on. So does a fork, but without recording."""
        self.is_on = False
        try:
            if os.getpid() != self.pid:
                return None
            result = function(*args)
        except (OSError, ValueError, TypeError, AttributeError, KeyError, RuntimeError):
            return None
        self.is_on = len(self.steps) < STEPS_MAX
        return result

    def is_own(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top in self.own or top == "usercustomize":
            return True
        if top in ("muster", *sys.builtin_module_names) or is_named(top, self.setup.named):
            return False
        if top in sys.modules:
            return not is_installed(location(sys.modules[top]))
        spec = PathFinder.find_spec(top)
        return not spec or not is_installed(
            spec.origin or next(iter(spec.submodule_search_locations))
        )

    def source(self, path: str) -> Source:
        if path not in self.sources:
            is_readable = os.path.isfile(path) and not path.endswith((".so", ".pyc"))
            self.sources[path] = path, digest(read_file(path)) if is_readable else b""
        return self.sources[path]

    def read_stack(self, frame: FrameType | None) -> tuple[Any, str]:
        frames: list[Any] = []
        issuer, is_plain = None, True
        while frame:
            module, code = str(frame.f_globals.get("__name__")), frame.f_code
            if module.partition(".")[0] in self.own:
                issuer = issuer or ""
                function_line = 0 if code.co_name == "<module>" else code.co_firstlineno
                place = frame.f_lineno, frame.f_lasti, code.co_code[frame.f_lasti]
                frames.insert(0, (module, self.source(code.co_filename), function_line, *place))
            elif not is_import_machinery(frame):
                is_plain = is_plain and not frames
                issuer = module if issuer is None else issuer
            frame = frame.f_back
        return frames if is_plain and len(frames) <= FRAMES_MAX else None, issuer or ""

    def say_busy(self, is_busy: bool) -> None:
        """A long import is no pause. A failing one may be tried at each step, so this ends."""
        self.busy_words += 1
        if self.busy_words <= 2 * STEPS_MAX:
            self.setup.write(BUSY, b"1" * is_busy)

    def begin(self, name: str, caller: FrameType | None) -> Step | None:
        if self.is_own(name):
            self.own.add(name.partition(".")[0])
            return None
        frames, issuer = self.read_stack(caller)
        self.before_step = variables_now()
        self.say_busy(True)
        path: list[str | int] = [
            self.path.index(entry) if entry in self.path else str(entry) for entry in sys.path
        ]
        return {
            "name": name,
            "seconds": 0,
            "bytes": resident_bytes(),
            "has_failed": False,
            "starts_cuda": not has_cuda_context(),
            "frames": frames,
            "issuer": issuer,
            "fingerprint": b"",
            "finished": self.finished,
            "settings": settings_around(name, issuer),
            "sets": [],
            "changes": self.setup.withhold(changes_between(self.variables, variables_now())),
            "path": None if sys.path == self.path else path,
            "folder": os.getcwd(),
            "argv": None if sys.argv == self.argv else list(map(str, sys.argv)),
        }

    def end(self, name: str, step: Step | None, count: int, seconds: float) -> None:
        if not step:
            path = namespace(sys.modules.get(name)).get("__file__")
            if path:
                self.finished.append(self.source(path))
            return
        self.say_busy(False)
        if len(sys.modules) <= count:
            return
        step["seconds"], step["has_failed"] = seconds, name not in sys.modules
        step["sets"] = list(changes_between(self.before_step, variables_now()))
        if step["issuer"]:
            step["fingerprint"] = fingerprint(modules_since(count))
        step["bytes"] = max(resident_bytes() - step["bytes"], 0)
        step["starts_cuda"] &= has_cuda_context()
        self.steps.append(step)
        self.mark()
        self.publish()

    def publish(self) -> None:
        seconds = sum(step["seconds"] for step in self.steps)
        if seconds < WORTHWHILE_SECONDS and not self.setup.named:
            return
        # Of the Pythons that a wrapper runs side by side, the one that imports most counts.
        other = self.setup.read_plan()
        if other and other["writer"][0] == self.setup.token and other["writer"][1] != self.pid:
            is_alive = os.path.exists(f"/proc/{other['writer'][1]}")
            if is_alive and sum(step["seconds"] for step in other["steps"]) > seconds:
                return
        writer = self.setup.token, self.pid
        plan: Any = {"start": self.start, "steps": self.steps, "writer": writer}
        if not self.setup.write_plan(
            plan, sum(step["bytes"] for step in self.steps), self.library_path
        ):
            raise ValueError("the plan is full")
