"""The page of memory that the agent reads, as in page.c. Times are nanoseconds."""

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PID, HAS_ENDED, HAS_PACKAGE, STEPS, IS_NUMBERED, STEP_OFFSET, COLLECTIVES = range(7)
WAITING_SINCE, WAITED, SAVING_SINCE, SAVING, LOADING_SINCE, LOADING, IMPORTS = range(7, 14)
FIRST_MARK, MARKS = 14, 1024
BYTES = 8 * (FIRST_MARK + 3 * MARKS)

# Bound now, before a script can replace it.
read_clock, CLOCK = time.clock_gettime_ns, time.CLOCK_BOOTTIME


class Page:
    """Until it is shared, and again in a fork, it counts where nobody looks."""

    def __init__(self) -> None:
        self.thread = _thread.get_ident()  # That trains. Others may wait or save alongside.
        self.renamed_code: list[Any] = []
        # Once that is known it is all that counts, since Python may wait while its GPU works.
        self.gpu_wait_share: float | None = None
        self.keep_private()

    def keep_private(self) -> None:
        self.is_shared, self.pid = False, os.getpid()
        self.words: Any = memoryview(bytearray(BYTES)).cast("q")

    def share(self, path: str, mmap: Any) -> None:
        if not os.readlink(path).startswith("/memfd:muster-steps"):
            raise FileNotFoundError(path)
        with open(path, "r+b", buffering=0) as file:
            words = memoryview(mmap.mmap(file.fileno(), BYTES)).cast("q")
        words[IMPORTS] += self.words[IMPORTS]
        # An earlier Python of this rank's may have used it.
        words[HAS_ENDED] = words[WAITING_SINCE] = words[SAVING_SINCE] = words[LOADING_SINCE] = 0
        words[PID] = self.pid
        self.words, self.is_shared = words, True
        os.register_at_fork(after_in_child=self.keep_private)

    def end(self) -> None:
        if self.words[PID] == self.pid:
            self.words[HAS_ENDED] = 1

    def withdraw(self) -> None:
        self.words[PID] = 0
        self.keep_private()

    def begin(self, since: int, thread: int = 0) -> bool:
        """False for another thread, or within a call that is being timed already."""
        if self.words[since] or (thread or _thread.get_ident()) != self.thread:
            return False
        self.words[since] = read_clock(CLOCK)
        return True

    def finish(self, since: int, total: int) -> None:
        words = self.words
        if began := words[since]:
            words[total] += read_clock(CLOCK) - began
            words[since] = 0

    def finish_wait(self) -> None:
        if self.gpu_wait_share is None:
            self.finish(WAITING_SINCE, WAITED)
        else:
            self.words[WAITING_SINCE] = 0

    def add_step(self, number: int | None) -> None:
        words = self.words
        steps = words[STEPS] + 1
        mark = FIRST_MARK + 3 * (steps % MARKS)
        words[mark] = read_clock(CLOCK)
        if self.gpu_wait_share:
            took = words[mark] - words[FIRST_MARK + 3 * ((steps - 1) % MARKS)]
            words[WAITED] += int(self.gpu_wait_share * took)
        words[mark + 1] = words[WAITED]
        words[mark + 2] = words[SAVING]
        words[IS_NUMBERED] = number is not None
        words[STEP_OFFSET] = (number or 0) - steps
        words[WAITING_SINCE] = words[SAVING_SINCE] = 0  # A signal's exception may have left one.
        words[PID], words[HAS_ENDED] = self.pid, 0  # The rank may run another Python alongside.
        words[HAS_PACKAGE] = "muster" in sys.modules
        words[STEPS] = steps


page = Page()
