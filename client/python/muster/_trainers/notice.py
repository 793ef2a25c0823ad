"""For ranks that save and exit at a reset: hearing the notice, and agreeing on the last step."""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Any, NoReturn

from muster._agent import warn
from muster._trainers.peers import Peers
from muster._watch import end_watch, restart_watch


def is_rank() -> bool:
    return bool(os.environ.get("MUSTER_NOTICE_FILE"))


class Notice:
    """Hears SIGTERM and the job's notice signal until it is closed. Every rank makes one."""

    def __init__(self, notice_signal: int, peers: Peers) -> None:
        self._peers = peers
        self._heard = 0
        self._displaced: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for signo in {signal.SIGTERM, notice_signal}:
                self._displaced[signo] = signal.signal(signo, self._on_signal)
        else:
            warn("nothing is saved at a notice unless training runs on the main thread")
        restart_watch()

    def _on_signal(self, signo: int, _frame: object) -> None:
        self._heard = signo

    def has_reached_any_rank(self) -> bool:
        """A collective, so that all ranks get the same answer."""
        return self._peers.any(bool(self._heard))

    def leave(self) -> NoReturn:
        """Ends the process once every rank has saved, without finishing the job."""
        end_watch()
        self._peers.barrier()
        # An exit ahead of this rank's own notice would count as the job's end, or as a failure.
        while not self._heard:
            time.sleep(0.01)
        is_from_muster = os.path.exists(os.environ["MUSTER_NOTICE_FILE"])
        raise SystemExit(0 if is_from_muster else 128 + self._heard)

    def close(self) -> None:
        end_watch()
        for signo, handler in self._displaced.items():
            signal.signal(signo, handler or signal.SIG_DFL)
        self._displaced = {}
