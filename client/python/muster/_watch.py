"""What a rank tells the hang watchdog."""

from __future__ import annotations

import contextlib
import math
import operator
import threading
import time
from collections.abc import Iterator

from muster._agent import connect

# When each pause in force runs out, so that one may end without ending another.
_pauses: list[float] = []
_ended = threading.Event()


def heartbeat(step: int = 0) -> None:
    """Says that this rank is making progress. --hang-timeout applies from the first call."""
    step = operator.index(step)
    if agent := connect():
        agent.heartbeat(step)


def _tell_agent() -> None:
    if not (agent := connect()):
        return
    left = max(_pauses, default=0) - time.monotonic()
    if _ended.is_set():
        agent.pause_watch(None)
    elif left > 0:
        agent.pause_watch(left)
    else:
        agent.resume_watch()


@contextlib.contextmanager
def pause_watch(seconds: float = math.inf) -> Iterator[None]:
    """Within this block, for at most `seconds`, no rank of the job is held to be hung."""
    if not seconds >= 0:
        raise ValueError(f"a pause lasts 0 seconds or more, not {seconds}")
    ends_at = time.monotonic() + seconds
    _pauses.append(ends_at)
    _tell_agent()
    try:
        yield
    finally:
        _pauses.remove(ends_at)
        _tell_agent()


def end_watch() -> None:
    """Says that no more heartbeats will come, as before a long final save."""
    _ended.set()
    _tell_agent()


def restart_watch() -> None:
    _ended.clear()
    _tell_agent()
