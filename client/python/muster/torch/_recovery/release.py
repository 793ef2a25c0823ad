"""Lets a reset release a rank from Gloo, which PyTorch cannot abort, and from NCCL's start.

Shutting down a group's sockets fails its collectives at once, so libmuster is told which sockets
those are. Connecting can also wait where there is no socket yet, for a peer that has died. So it
happens on a thread that the rank can walk away from, and that ends at its own time-out.
"""

from __future__ import annotations

import contextlib
import errno
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from muster import _library
from muster._agent import Agent, warn
from muster._library import Reset
from muster.torch import _internals
from muster.torch._group import device, select_device

T = TypeVar("T")


def guard_gloo_waits() -> None:
    """Gloo overlooks a message that is partly sent or received when its socket is shut down."""
    library = _library.load()
    if not hasattr(library, "muster_guard_gloo"):
        problem = "libmuster is older than the Python package"
    elif library.muster_guard_gloo(os.fsencode(_internals.gloo_library())) < 0:
        problem = library.muster_last_error().decode(errors="replace")
    else:
        return
    warn(
        f"{problem}, so a failure may replace the ranks that are in the middle of a Gloo message; "
        "give State a checkpoint"
    )


class Connector:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._waiting: set[Future[Any]] = set()
        _internals.intercept_gloo_starts(lambda start, _backend: self.connect(start))
        _internals.intercept_splits(self._split)
        if device().type == "cuda":
            _internals.intercept_nccl_starts(self._start_nccl)
            _internals.make_new_groups_without_splitting()

    def _split(self, split: Callable[[], T], parent: Any) -> T:
        backend = _internals.groups().get(parent, "gloo")
        if "nccl" in backend:
            return self._start_nccl(split, None, is_guarded="gloo" in backend)
        return self.connect(split)

    def _start_nccl(self, start: Callable[[], T], owner: Any, is_guarded: bool = False) -> T:
        """Unguarded, because some of the sockets that NCCL opens must outlast a reset."""

        def on_own_device() -> T:
            select_device()
            return start()

        def discard(made: T) -> None:
            # No group holds this communicator, so nothing else would abort it.
            with contextlib.suppress(Exception):
                _internals.abort(owner if made is None else made)

        return self.connect(on_own_device, is_guarded, discard)

    def connect(
        self,
        function: Callable[[], T],
        is_guarded: bool = True,
        discard: Callable[[T], None] = lambda _made: None,
    ) -> T:
        """Calls a function that connects to peers. A reset raises ConnectionAbortedError.

        `discard` gets the function's value if that comes after the reset.
        """
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                made = function()
            except BaseException as error:
                _fail(outcome, error)
                return
            try:
                outcome.set_result(made)
            except InvalidStateError:
                discard(made)

        self._waiting.add(outcome)
        try:
            if self._agent.poll() == Reset.URGENT:
                raise _aborted()
            with self._agent.guard() if is_guarded else contextlib.nullcontext():
                threading.Thread(target=attempt, name="muster-connect", daemon=True).start()
                return outcome.result()
        finally:
            self._waiting.discard(outcome)

    def abort(self) -> None:
        for outcome in self._waiting.copy():
            _fail(outcome, _aborted())


def _fail(outcome: Future[Any], error: BaseException) -> None:
    with contextlib.suppress(InvalidStateError):
        outcome.set_exception(error)


def _aborted() -> OSError:
    return ConnectionAbortedError(errno.ECONNABORTED, "the job was reset")
