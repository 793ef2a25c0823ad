"""Has notes.c tell the agent of signals from outside the rank, and of a failure in a pipeline."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

try:
    ctypes: Any = __import__("_ctypes")  # Before the script's folder is on the path.
except ImportError:
    ctypes = None

LIBRARY = os.path.join(os.path.dirname(__file__), "libmuster-ending.so")
# Those on which scripts save and exit.
WATCHED = [
    getattr(_signal, f"SIG{name}")
    for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "XCPU")
]
SHELL_POLLS, POLL_SECONDS = 1000, 0.001


def target_of(pid: int | str, fd: int | str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return ""


def state_and_parent(pid: int) -> tuple[bytes, int]:
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        state, parent = file.read().rpartition(b")")[2].split()[:2]
    return state, int(parent)


def nearest_shell() -> int:
    """Through wrappers such as `timeout`, which pass a status on. 0 if the rank has none."""
    pid = os.getppid()
    while pid > 1 and pid != os.getsid(0):
        if os.readlink(f"/proc/{pid}/exe").endswith(("sh", "/busybox")):
            return pid
        pid = state_and_parent(pid)[1]
    return 0


def is_piped() -> bool:
    """Whether a shell has piped this Python's output to another command."""
    pipe = target_of("self", 1)
    try:
        shell = pipe.startswith("pipe:") and nearest_shell()
        # A shell keeps the pipe for $(...), and otherwise only until it has started the reader.
        for _ in range(SHELL_POLLS if shell else 0):
            is_waiting = state_and_parent(shell)[0] == b"S"
            if all(target_of(shell, fd) != pipe for fd in os.listdir(f"/proc/{shell}/fd")):
                return True
            if is_waiting:
                break
            sleep(POLL_SECONDS)
    except OSError:
        pass  # As with a wrapper of another account's.
    return False


def watch_signals(library: int) -> None:
    plain, watch = _signal.signal, ctypes.dlsym(library, "ending_watch_signal")
    note_exit = ctypes.dlsym(library, "ending_note_exit")

    def signal(signalnum: Any, handler: Any, /) -> Any:
        previous = plain(signalnum, handler)
        if signalnum in WATCHED:
            ctypes.call_function(watch, (int(signalnum),))
        elif signalnum == _signal.SIGPIPE and handler == _signal.SIG_DFL:
            ctypes.call_function(note_exit, (0,))
        return previous

    signal.__doc__ = plain.__doc__
    _signal.signal = signal
    for number in WATCHED:
        if callable(_signal.getsignal(number)):
            ctypes.call_function(watch, (number,))


def watch_exits(library: int) -> None:
    """Of the calls that skip exit handlers, which would otherwise pass for a kill."""
    note_exit = ctypes.dlsym(library, "ending_note_exit")

    def wrap(name: str) -> None:
        plain = getattr(os, name)

        def call(*arguments: Any, **named: Any) -> Any:
            code = (arguments or [named.get("status")])[0] if name == "_exit" else 0
            ctypes.call_function(note_exit, (code & 0xFF if isinstance(code, int) else 0,))
            return plain(*arguments, **named)

        call.__name__ = call.__qualname__ = name
        call.__module__, call.__doc__ = "os", plain.__doc__
        for module in os, sys.modules["posix"]:
            setattr(module, name, call)
        if plain in os.supports_fd:
            os.supports_fd.add(call)

    for name in "_exit", "execv", "execve":
        wrap(name)


def watch_ending(page_path: str) -> None:
    try:
        if not os.readlink(page_path).startswith("/memfd:muster-steps"):
            return
        page = os.open(page_path, os.O_RDWR)
    except OSError:  # As in a container, or under another account.
        return
    try:
        if not ctypes:
            raise OSError("this Python has no ctypes")
        library = ctypes.dlopen(LIBRARY, os.RTLD_LOCAL)
        # A script starts what it puts in the background with SIGINT ignored.
        is_in_foreground = _signal.getsignal(_signal.SIGINT) != _signal.SIG_IGN
        arguments = page, is_in_foreground, is_in_foreground and is_piped()
        if ctypes.call_function(ctypes.dlsym(library, "ending_watch"), arguments):
            watch_exits(library)
        watch_signals(library)
    except OSError as error:
        os.write(2, f"[muster: signals from outside this rank are not seen ({error})]\n".encode())
    finally:
        os.close(page)
