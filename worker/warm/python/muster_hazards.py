"""Watches early imports for what they must not do, and notes which files they rest on."""

from __future__ import annotations

import os
import stat
import sys

from muster_handover import signal, socket
from muster_modules import is_installed, location, namespace
from muster_plan import read_file
from muster_start import open_descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

NETWORK = (socket.AF_INET, socket.AF_INET6)
WRITES = os.O_WRONLY | os.O_RDWR
# As good as gone once it is a builtin: Python cannot take an audit hook away.
NOTHING = staticmethod(slice)


def signature(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder or "."))
    except OSError:
        return set()


class Guard:
    """An audit hook. `refuse` is told what an import is about to do, and does not return."""

    def __init__(self, named: list[str], refuse: Callable[[str], None]) -> None:
        self.named, self.refuse = named, refuse
        self.is_on = self.is_trusted = False
        self.statement: object = None  # Our own code, under the name of the user's file.
        self.made: list[str] = []
        self.wanted: set[str] = set()  # Files and folders that an import saw to.
        self.read: dict[str, tuple[int, ...] | None] = {}
        self.sought: set[str] = set()
        self.folders: dict[str, tuple[tuple[int, ...] | None, set[str]]] = {}
        sys.addaudithook(self)

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_on:
            return
        if event == "open" and not isinstance(arguments[0], int):
            self.on_open(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])
        elif event == "import":
            self.sought.add(arguments[0].partition(".")[0])
            if arguments[1]:
                self.on_code(arguments[1])
        elif event == "exec" and arguments[0] is not self.statement:
            path = getattr(arguments[0], "co_filename", "")
            if os.path.isfile(path):
                self.on_code(path)
        elif event in ("os.mkdir", "tempfile.mkdtemp"):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            self.wanted.add(path)
            if not os.path.exists(path):
                self.made.append(path)
        elif event in ("os.remove", "os.rename", "os.truncate", "shutil.rmtree"):
            self.on_change(arguments[event == "os.rename"])
        elif event in ("socket.connect", "socket.sendto") and arguments[0].family in NETWORK:
            self.refuse("it uses the network")
        elif event in ("builtins.input", "os.exec", "os.chdir", "sys.settrace", "sys.setprofile"):
            self.refuse(f"it calls {event.removeprefix('builtins.')}")

    def retire(self) -> None:
        self.is_on = False
        Guard.__call__ = NOTHING  # type: ignore[assignment, method-assign]

    def has_made(self, path: str) -> bool:
        return any(path == made or path.startswith(made + "/") for made in self.made)

    def on_code(self, path: str) -> None:
        path = os.path.abspath(path)
        if self.has_made(path):
            return
        self.read.setdefault(path, signature(path))
        tops = (sys.modules.get(name.partition(".")[0]) for name in ("muster", *self.named))
        trusted = tuple(location(top).removesuffix("__init__.py") for top in tops if top)
        if not is_installed(path) and not path.startswith(trusted):
            self.refuse(f"it imports {path}, which is not installed")

    def on_change(self, name: Any) -> None:
        path = "" if isinstance(name, int) else os.path.abspath(os.fsdecode(name))
        is_scratch = path.endswith(".lock") or ".pyc" in path or self.has_made(path)
        if os.path.exists(path) and not (is_scratch or self.is_trusted):
            self.refuse(f"it changes {path}")

    def on_open(self, path: str, flags: int) -> None:
        if path.startswith(("/proc/", "/sys/", "/dev/")) or ".pyc" in path:
            return
        if not flags & WRITES:
            if not self.has_made(path) and not os.path.isdir(path):
                self.read.setdefault(path, signature(path))
        elif os.path.isfile(path):
            self.on_change(path)
        elif not os.path.exists(path):
            self.made.append(path)
            self.wanted.add(path)

    def forget_what_is_gone(self) -> None:
        self.wanted = {p for p in self.wanted if os.path.exists(p) and "__pycache__" not in p}

    def note_search_path(self) -> None:
        for folder in sys.path:
            if folder not in self.folders and not self.has_made(folder):
                self.folders[folder] = signature(folder or "."), listing(folder)

    def stale_file(self) -> str | None:
        """One that has changed since an import read it, or that an import would now find."""
        for path, known in self.read.items():
            if signature(path) != known:
                return path
        for path in self.wanted:
            if not os.path.exists(path):
                return path
        for folder, (known, names) in self.folders.items():
            for name in listing(folder) ^ names if signature(folder or ".") != known else ():
                if name.partition(".")[0] in self.sought or name.endswith((".dist-info", ".pth")):
                    path = os.path.join(folder, name)
                    is_bare_folder = os.path.isdir(path) and "__init__.py" not in listing(path)
                    is_module = name.endswith((".py", ".so")) or "." not in name
                    if is_installed(path) or (is_module and not is_bare_folder):
                        return path
        return None


def cuda_driver_is_initialised() -> bool:
    if b"/libcuda.so" not in read_file("/proc/self/maps"):
        return False
    import ctypes

    driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def has_network_socket() -> bool:
    for fd, status in open_descriptors().items():
        if stat.S_ISSOCK(status.st_mode):
            found = socket.socket(fileno=os.dup(fd))
            family = found.family
            found.close()
            if family in NETWORK:
                return True
    return False


def left_behind() -> str | None:
    """What an import has left, that no process may have before it is a rank."""
    if cuda_driver_is_initialised():
        return "it initialises CUDA"
    if has_children():
        return "it leaves a process running"
    if has_network_socket():
        return "it leaves a network socket open"
    return None


def shared_state() -> dict[str, object]:
    """What the script may have set by the time of a late import. Each key completes "it ..."."""
    state: dict[str, object] = {
        "handles signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "replaces a standard stream": (sys.stdin, sys.stdout, sys.stderr),
    }
    if logging := sys.modules.get("logging"):
        state["sets up logging"] = logging.root.level, logging.root.handlers[:]
    if random := sys.modules.get("random"):
        state["draws from Python's generator"] = random.getstate()
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, *rest = numpy_random.get_state()
        state["draws from NumPy's generator"] = keys.tobytes(), rest
    if generator := namespace(sys.modules.get("torch")).get("default_generator"):
        state["draws from PyTorch's generator"] = generator.get_state().tolist()
    return state
