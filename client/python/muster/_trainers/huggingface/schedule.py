"""Keeping a learning-rate schedule in step with the epochs when their length changes."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple


class Pace(NamedTuple):
    """The schedule was at `tick` after `step`, and reaches `last_tick` after `last_step`."""

    step: int
    tick: int
    last_step: int
    last_tick: int

    def tick_after(self, step: int) -> int:
        ticks, steps = max(0, self.last_tick - self.tick), max(1, self.last_step - self.step)
        return self.tick + (step - self.step) * ticks // steps

    def towards(self, step: int, last_step: int, last_tick: int) -> Pace:
        if (last_step, last_tick) == (self.last_step, self.last_tick):
            return self
        return Pace(step, self.tick_after(step), last_step, last_tick)

    @property
    def is_even(self) -> bool:
        return self.last_tick - self.tick == self.last_step - self.step


class PacedScheduler:
    """Steps a scheduler as often as the pace says, which may be several times or not at all."""

    def __init__(self, scheduler: Any, pace: Pace, steps_done: Callable[[], int]) -> None:
        self.scheduler = scheduler
        self._pace, self._steps_done = pace, steps_done

    def step(self) -> None:
        done = self._steps_done()
        for _ in range(self._pace.tick_after(done), self._pace.tick_after(done + 1)):
            self.scheduler.step()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "scheduler"), name)
