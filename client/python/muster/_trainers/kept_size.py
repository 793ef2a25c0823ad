"""Keeps a job at one size, where its position in the data would not hold at another."""

from __future__ import annotations

import signal
import threading
import time
from typing import NoReturn

from muster._agent import connect, warn
from muster._trainers.peers import Peers

# The coordinator stops a job of the wrong size at once, unless it is out of reach or too old.
RESTART_TIMEOUT = 60
_ADVICE = "to resize all the same, use MusterCallback(allow_inexact_resize=True)"


def keep(peers: Peers, reason: str) -> None:
    if peers.rank == 0 and (agent := connect()):
        agent.keep_size(peers.size)
        warn(
            f"the job keeps its size of {peers.size}, since at another it would repeat or skip "
            f"samples: {reason}; {_ADVICE}"
        )


def restart_at(size: int, peers: Peers, reason: str) -> NoReturn:
    message = (
        f"the checkpoint is of {size} ranks, and {peers.size} would repeat or skip samples: "
        f"{reason}; {_ADVICE}"
    )
    if agent := connect():
        # There is nothing to save, and Lightning's handler would only wait.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if peers.rank == 0:
            warn(message)
            agent.keep_size(size)
        time.sleep(RESTART_TIMEOUT)
    raise RuntimeError(message)
