"""Lets a JAX rank end when it has failed or is told to. JAX alone would keep it for minutes."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import sys

from muster_ending import LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def get_handler() -> int:
    """The address of SIGTERM's handler. Python's `signal` knows only those that it has set."""
    import ctypes

    get = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return int(get(_signal.SIGTERM))


def set_handler(address: int) -> None:
    import ctypes

    ctypes.pythonapi.PyOS_setsig(_signal.SIGTERM, ctypes.c_size_t(address))
    try:
        ctypes.CDLL(LIBRARY).ending_watch_signal(_signal.SIGTERM)
    except OSError:
        return  # muster_ending has said so.


class Sigterm:
    """JAX's handler only notes the signal, so it is left out until the script asks about that."""

    def __init__(self) -> None:
        self.before = self.of_jax = 0
        self.of_script: Any = None

    def note(self) -> None:
        self.before, self.of_script = get_handler(), _signal.getsignal(_signal.SIGTERM)

    def take_from_jax(self) -> None:
        if (handler := get_handler()) != self.before:
            self.of_jax = handler
            set_handler(self.before)

    def return_to_jax(self) -> None:
        # A handler that the script has set since would have displaced JAX's.
        if self.of_jax and _signal.getsignal(_signal.SIGTERM) is self.of_script:
            set_handler(self.of_jax)
        self.of_jax = 0


class Exit:
    """An exit function cannot learn Python's exit code, but Python reads it from here first."""

    has_failed = False
    plain_code = vars(SystemExit)["code"]

    @staticmethod
    def read_code(error: SystemExit) -> Any:
        code = Exit.plain_code.__get__(error)
        if sys._getframe().f_back is None:
            Exit.has_failed = code not in (None, 0)
        return code

    @staticmethod
    def watch() -> None:
        import ctypes
        import gc

        # A built-in type takes no attribute, except through the dictionary behind its view.
        (members,) = gc.get_referents(vars(SystemExit))
        members["code"] = property(Exit.read_code, Exit.plain_code.__set__)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))


def raising_exit(status: Any = None, /) -> NoReturn:
    """Before Python 3.12, `sys.exit` may end a script without making the exception."""
    raise SystemExit(status)


def skip_shutdown_if_failed() -> None:
    if hasattr(sys, "last_value") or Exit.has_failed:
        import ctypes

        state = sys.modules["jax._src.distributed"].global_state
        vars(state)["shutdown"] = lambda: None
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))  # Its client's destructor waits too.


def leave_at_once_on_failure() -> None:
    """At its exit JAX waits five minutes for the other ranks, which are waiting for this one."""
    if sys.exit is plain_exit:
        sys.exit = raising_exit
    Exit.watch()
    atexit.register(skip_shutdown_if_failed)  # After JAX's own, so it runs before.


plain_exit = sys.exit
sigterm = Sigterm()
