"""Imports modules as the script would, and notes what each rank will have to make up for."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import site
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

libc = ctypes.CDLL(None)

# What PyTorch imports only when a process group, an optimizer or DDP is first used.
LATE_TORCH_MODULES = ("torch._dynamo", "numpy.random")
# Their libraries read these in C, where we cannot watch.
NATIVE_VARIABLES = ("OMP_NUM_THREADS",)
STREAMS = (1, 2)
MFD_CLOEXEC = 1


@dataclass
class Imports:
    # The variables that they depend on, with the values that they found.
    variables: dict[str, str | None] = field(default_factory=dict)
    printed: dict[int, bytes] = field(default_factory=dict)
    # Descriptors that they made of stdout or stderr, with the one that each stands for.
    stream_copies: dict[int, int] = field(default_factory=dict)
    random_state: tuple[Any, ...] | None = None  # If one of them chose a seed.


def open_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            status = os.fstat(fd)
        except OSError:
            continue  # The listing's own.
        yield fd, status


@contextlib.contextmanager
def capturing(stream: int, imports: Imports) -> Iterator[None]:
    original = os.dup(stream)
    # Some builds of Python, such as conda's, lack os.memfd_create.
    with open(libc.memfd_create(b"printed", MFD_CLOEXEC), "rb") as capture:
        os.dup2(capture.fileno(), stream)
        try:
            yield
        finally:
            (sys.stdout if stream == 1 else sys.stderr).flush()
            libc.fflush(None)
            os.dup2(original, stream)
            os.close(original)
        capture.seek(0)
        imports.printed[stream] = capture.read()
        for fd, status in open_descriptors():
            if fd != capture.fileno() and os.path.samestat(status, os.fstat(capture.fileno())):
                imports.stream_copies[fd] = stream


def is_asked_again(name: str) -> bool:
    """PyTorch counts the visible GPUs afresh each time, until CUDA is initialised."""
    frame: Any = sys._getframe()
    while name == "CUDA_VISIBLE_DEVICES" and frame:
        if frame.f_globals.get("__name__") == "torch.cuda":
            return True
        frame = frame.f_back
    return False


@contextlib.contextmanager
def watching_variables(imports: Imports) -> Iterator[None]:
    before = dict(os.environ)
    plain: Any = type(os.environ)

    def note(name: str) -> None:
        if not is_asked_again(name):
            imports.variables[name] = before.get(name)

    class Watched(plain):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            # Copying the whole environment, as for a subprocess, is no interest in one variable.
            caller = sys._getframe(1).f_code.co_name
            if caller not in ("copy", "__iter__"):
                note(name)
            return super().__getitem__(name)

        def __setitem__(self, name: str, value: str) -> None:
            note(name)
            super().__setitem__(name, value)

    for name in NATIVE_VARIABLES:
        note(name)
    os.environ.__class__ = Watched
    try:
        yield
    finally:
        os.environ.__class__ = plain


@contextlib.contextmanager
def watching_seed(imports: Imports) -> Iterator[None]:
    seed, chosen = random.seed, []

    def noting_seed(a: Any = None, version: int = 2) -> None:
        chosen.append(a)
        seed(a, version)

    random.seed = noting_seed
    yield
    random.seed = seed
    if chosen and chosen[-1] is not None:
        imports.random_state = random.getstate()


@contextlib.contextmanager
def sparing_cuda() -> Iterator[None]:
    """With this variable, torch.cuda.is_available() answers without initialising CUDA."""
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    yield
    if not was_set:
        os.environ.pop(name, None)


def first_path_entry() -> str | None:
    """What Python is going to put in front of sys.path for this command."""
    program = sys.argv[0]
    if os.path.isdir(program) or program.endswith((".zip", ".pyz")):
        return os.path.abspath(program)
    if getattr(sys.flags, "safe_path", False):
        return None
    if program == "-m":
        return os.getcwd()
    return "" if program in ("-c", "-", "") else os.path.dirname(os.path.realpath(program))


@contextlib.contextmanager
def script_path() -> Iterator[None]:
    entry = first_path_entry()
    if entry is not None:
        sys.path.insert(0, entry)
    yield
    if entry in sys.path:
        sys.path.remove(entry)


class ImportFailed(Exception):
    pass


def import_modules(names: Sequence[str]) -> None:
    for name in names:
        try:
            __import__(name)
        except BaseException as error:
            raise ImportFailed(f"importing {name} raised {type(error).__name__}: {error}") from None
    for name in LATE_TORCH_MODULES if "torch" in sys.modules else ():
        with contextlib.suppress(ImportError):
            __import__(name)


def preload(names: Sequence[str]) -> Imports:
    imports = Imports()
    with contextlib.ExitStack() as stack:
        for stream in STREAMS:
            stack.enter_context(capturing(stream, imports))
        stack.enter_context(watching_variables(imports))
        stack.enter_context(watching_seed(imports))
        # Ours has taken the place of the first, and the second would come too late.
        site.execsitecustomize()
        if site.ENABLE_USER_SITE:
            site.execusercustomize()
        with sparing_cuda(), script_path():
            import_modules(names)
    return imports
