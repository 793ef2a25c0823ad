"""Says when training can afford a commit to memory, and a copy of it to another host."""

from __future__ import annotations

import collections
import statistics
import time

# Shares of the time that passes. Of 3% in all, they leave some for the agent's checksums.
COMMIT_BUDGET, COPY_BUDGET = 0.016, 0.008
NEVER_SKIPPED = 0.05
_COPIES_PER_YARDSTICK = 8
# A copy that goes slower than this has mostly waited, which costs training nothing.
_LEAST_BYTES_PER_SECOND = 50e6


class Pace:
    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._costs = collections.deque([0.0], maxlen=3)
        self._paid_at = 0.0
        """When the budget will have covered all that was done so far."""

    def is_affordable(self) -> bool:
        cost = statistics.median_low(self._costs)
        return cost < NEVER_SKIPPED or time.monotonic() >= self._paid_at

    def note(self, seconds: float) -> None:
        """What it has cost this time."""
        self._costs.append(seconds)
        period, now = statistics.median_low(self._costs) / self._budget, time.monotonic()
        # Time that was saved up counts towards the next one only, and a debt not at all.
        self._paid_at = min(max(self._paid_at, now - period), now) + period


class CopyPace:
    """A copy costs what it slows the steps by. That is little where cores and links are spare."""

    def __init__(self) -> None:
        self._pace = Pace(COPY_BUDGET)
        self._undisturbed: collections.deque[float] = collections.deque(maxlen=3)
        self._disturbed: list[float] = []
        self._step_began: float | None = None
        self._unmeasured: float | None = None
        self._copies = 0

    def is_affordable(self) -> bool:
        return self._unmeasured is None and self._pace.is_affordable()

    def note_step(self, was_copying: bool) -> None:
        began, self._step_began = self._step_began, time.monotonic()
        if began is None:
            return
        (self._disturbed if was_copying else self._undisturbed).append(self._step_began - began)
        if not was_copying:
            self._copies = 0
            if self._unmeasured is not None:
                self._charge(self._unmeasured)

    def note_copy(self, seconds: float, size: int) -> None:
        """Its duration and bytes, once it has ended."""
        seconds = min(seconds, size / _LEAST_BYTES_PER_SECOND)
        self._copies += 1
        if seconds < max(NEVER_SKIPPED, COPY_BUDGET * sum(self._disturbed)):
            self._disturbed.clear()
            self._pace.note(seconds)
        elif self._undisturbed and self._copies < _COPIES_PER_YARDSTICK:
            self._charge(seconds)
        else:
            # The next waits for a step without any, to compare these with.
            self._unmeasured = seconds

    def _charge(self, seconds: float) -> None:
        usual = statistics.median(self._undisturbed)
        delay = sum(step - usual for step in self._disturbed)
        self._disturbed, self._unmeasured = [], None
        self._pace.note(min(max(delay, 0), seconds))
