"""For ranks that save and exit at a reset: hearing the notice, and agreeing on the last step."""

from __future__ import annotations

import os
import signal
import threading
import time
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from muster._agent import warn
from muster._watch import end_watch, restart_watch


def is_rank() -> bool:
    return bool(os.environ.get("MUSTER_NOTICE_FILE"))


class Notice:
    """Hears SIGTERM and the job's notice signal until it is closed. Every rank makes one."""

    def __init__(self, notice_signal: int) -> None:
        self._heard = 0
        self._displaced: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for signo in {signal.SIGTERM, notice_signal}:
                self._displaced[signo] = signal.signal(signo, self._hear)
        else:
            warn("nothing is saved at a notice unless training runs on the main thread")
        # On Gloo whatever the job trains on, so that no step waits for its GPU.
        has_peers = dist.is_initialized() and dist.get_world_size() > 1
        self._group: Any = dist.new_group(backend="gloo") if has_peers else None
        restart_watch()

    def _hear(self, signo: int, _frame: object) -> None:
        self._heard = signo

    def has_reached_any_rank(self) -> bool:
        """A collective, so that all ranks get the same answer."""
        heard = torch.tensor(self._heard, device="cpu")
        if self._group is not None:
            dist.all_reduce(heard, dist.ReduceOp.MAX, self._group)
        return bool(heard)

    def leave(self) -> NoReturn:
        """Ends the process once every rank has saved, without finishing the job."""
        end_watch()
        if self._group is not None:
            dist.barrier(self._group)
        # An exit ahead of this rank's own notice would count as the job's end, or as a failure.
        while not self._heard:
            time.sleep(0.01)
        is_from_muster = os.path.exists(os.environ["MUSTER_NOTICE_FILE"])
        raise SystemExit(0 if is_from_muster else 128 + self._heard)

    def close(self) -> None:
        end_watch()
        for signo, handler in self._displaced.items():
            signal.signal(signo, handler or signal.SIG_DFL)
        if self._group is not None and dist.is_initialized():
            dist.destroy_process_group(self._group)
        self._displaced, self._group = {}, None
