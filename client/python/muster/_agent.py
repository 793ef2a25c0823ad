"""This process's connection to the agent that started it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import errno
import math
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any, Callable

from muster import _library
from muster._library import RawCounter, RawHook, RawView, Reset, Stage, View

Hook = Callable[[View], object]


def warn(text: str) -> None:
    sys.stderr.write(f"muster: {text}\n")
    sys.stderr.flush()


def milliseconds(seconds: float | None) -> int:
    return -1 if seconds is None else math.ceil(min(seconds, 1e9) * 1000)


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


class Agent:
    """libmuster's calls, with OSError for their failures."""

    def __init__(self) -> None:
        self._library = _library.load()
        self._handle = ctypes.c_void_p()
        self._check(self._library.muster_open(ctypes.byref(self._handle)))
        self._counter: Any = None
        self._failure: Any = None

    def _check(self, result: int) -> None:
        if result < 0:
            raise OSError(-result, self._library.muster_last_error().decode(errors="replace"))

    def call(self, name: str, *arguments: object) -> int:
        """Of muster_NAME, with the handle first."""
        result: int = getattr(self._library, f"muster_{name}")(self._handle, *arguments) or 0
        self._check(result)
        return result

    def join(self) -> View | None:
        """Also updates os.environ. None means that the job has no more use for this process."""
        raw = ctypes.POINTER(RawView)()
        result = self._library.muster_join(self._handle, ctypes.byref(raw))
        if result == -errno.ECANCELED:
            return None
        self._check(result)
        os.environ.update(raw.contents.environment())
        return raw.contents.copy()

    def poll(self) -> Reset:
        return Reset(self._library.muster_poll(self._handle))

    def fail(self, error: str, lost_peer: bool) -> None:
        self._check(self._library.muster_fail(self._handle, _encode(error), lost_peer))

    def is_lost_peer(self, error: str) -> bool:
        return bool(self._library.muster_is_lost_peer(_encode(error)))

    def exiting(self) -> None:
        self._library.muster_exiting(self._handle)

    def keep_home_ranks(self) -> None:
        self._check(self._library.muster_keep_home_ranks(self._handle))

    def keep_size(self, world_size: int) -> None:
        self._check(self._library.muster_keep_size(self._handle, world_size))

    def barrier(self) -> None:
        self._check(self._library.muster_barrier(self._handle, -1))

    @contextlib.contextmanager
    def hook(self, stage: Stage, function: Hook, timeout: float) -> Iterator[None]:
        def call(view: Any, _context: object) -> int | None:
            try:
                if function(view.contents.copy()) is not False or stage != Stage.HEALTH_CHECK:
                    return None
                failure = f"{getattr(function, '__name__', function)} returned False"
            except BaseException as error:
                traceback.print_exc()
                failure = f"{type(error).__name__}: {error}"
            # The library reads it after this returns.
            self._failure = ctypes.create_string_buffer(_encode(failure))
            return ctypes.addressof(self._failure)

        raw = RawHook(call)
        self._check(
            self._library.muster_add_hook(self._handle, stage, raw, None, milliseconds(timeout))
        )
        try:
            yield
        finally:
            self._library.muster_remove_hook(self._handle, raw, None)

    def set_return_timeout(self, seconds: float) -> None:
        self._library.muster_set_return_timeout(self._handle, milliseconds(seconds))

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """Connections made meanwhile are shut down when the generation ends."""
        self._check(self._library.muster_guard_begin(self._handle))
        try:
            yield
        finally:
            self._check(self._library.muster_guard_end(self._handle))

    def heartbeat(self, step: int) -> None:
        self._library.muster_heartbeat(self._handle, step)

    def pause_watch(self, seconds: float | None) -> None:
        self._library.muster_watch_pause(self._handle, milliseconds(seconds))

    def resume_watch(self) -> None:
        self._library.muster_watch_resume(self._handle)

    def set_progress(self, count: Callable[[], int]) -> None:
        """Only once."""
        self._counter = RawCounter(lambda _context: count())
        self._library.muster_set_progress(self._handle, self._counter, None)
        atexit.register(self._stop_progress)

    def _stop_progress(self) -> None:
        # The library's threads must not call into an interpreter that is shutting down.
        if self is _agent:
            self._library.muster_set_progress(self._handle, RawCounter(), None)

    def report(self, json: str) -> None:
        self._check(self._library.muster_report_json(self._handle, json.encode()))

    def report_dataset(self, name: str, identity: str) -> None:
        self._check(
            self._library.muster_report_dataset(self._handle, _encode(name), _encode(identity))
        )

    def set_result(self, json: str) -> None:
        self._check(self._library.muster_set_result(self._handle, json.encode()))


_lock = threading.Lock()
_agent: Agent | None = None
_has_tried = False


def _open() -> Agent | None:
    if not os.environ.get("MUSTER_SOCKET"):
        return None
    try:
        return Agent()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    import multiprocessing

    if not multiprocessing.parent_process():
        warn(
            "another process of this rank uses muster, so this one's heartbeats and reports are "
            "dropped; make them all in one process"
        )
    return None


def connect() -> Agent | None:
    """None outside muster, and where another process speaks for the rank."""
    global _agent, _has_tried
    if not _has_tried:
        with _lock:
            if not _has_tried:
                _agent, _has_tried = _open(), True
    return _agent


def _disown() -> None:
    """A forked child, such as a data loader's worker, has none of the library's threads."""
    global _agent, _lock, _has_tried  # noqa: PLW0603
    _agent, _lock = None, threading.Lock()
    # Nor may it take the connection before its parent. A fork server is no rank, but its forks are.
    _has_tried = bool(os.environ.get("MUSTER_SOCKET"))


os.register_at_fork(after_in_child=_disown)
