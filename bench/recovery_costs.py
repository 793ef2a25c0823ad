"""Measures what a launcher costs while nothing goes wrong."""

import contextlib
import os
import signal
import time
from collections.abc import Generator, Iterator, Sequence

from launchers.base import Launcher, Size
from launchers.muster_pool import Muster
from marks import Mark
from processes import cpu_share, family, has_loaded_torch, megabytes
from recovery_times import TWO, running_steadily

IDLE_SECONDS = 10
TURN_SECONDS = 0.25
TURNS = 20


def idle_processes(launcher: Launcher) -> list[int]:
    """The agent first, and then its helpers."""
    launcher.start(Size(1, 1, 1))
    (rank,) = running_steadily(launcher, 1)
    return [pid for pid in family(launcher.agents[0].pid) if pid != rank.pid]


def memory(launcher: Launcher, _gap: float) -> Iterator[float]:
    agent, *helpers = idle_processes(launcher)
    yield megabytes(agent, "Rss") + sum(megabytes(pid, r"Private_\w+") for pid in helpers)


def summed_rss(launcher: Launcher, _gap: float) -> Iterator[float]:
    yield sum(megabytes(pid, "Rss") for pid in idle_processes(launcher))


def cpu_percent(launcher: Launcher, _gap: float) -> Iterator[float]:
    yield 100 * cpu_share(idle_processes(launcher), IDLE_SECONDS)


class StoppableJob:
    """A job with its daemons and all else that they have started."""

    def __init__(self, launcher: Launcher, ranks: Sequence[Mark]) -> None:
        self.launcher, self.rank = launcher, ranks[0]
        self.pids = [pid for daemon in launcher.cluster.processes for pid in family(daemon.pid)]

    def stop(self) -> None:
        """Parents stop first and go on last, so that none sees a child stopped."""
        for pid in self.pids:
            os.kill(pid, signal.SIGSTOP)

    def resume(self) -> None:
        for pid in reversed(self.pids):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def take_turn(self) -> tuple[float, int]:
        """Lets it run until it has made some whole steps. Returns their time and their number."""
        marks = self.launcher.marks
        # The step that was cut by the stop is left out, even if it has ended but has no mark yet.
        first = len(marks.following(self.rank)) + 1
        self.resume()
        time.sleep(TURN_SECONDS)
        self.launcher.wait_for(lambda: marks.following(self.rank)[first + 1 :], "a whole step")
        self.stop()
        steps = marks.following(self.rank)[first:]
        return steps[-1].time - steps[0].time, len(steps) - 1


def warmed_up(launcher: Launcher, gap: float) -> StoppableJob:
    assert isinstance(launcher, Muster)
    ranks = running_steadily(launcher, 2)
    launcher.warm_up(ranks, gap)
    held = sum(map(has_loaded_torch, launcher.helpers(ranks)))
    if launcher.is_warm and held < len(ranks):
        raise RuntimeError(f"{held} warm ranks are held for the {len(ranks)} that run")
    return StoppableJob(launcher, ranks)


def step_times(launchers: Sequence[Launcher], gap: float) -> Generator[list[float], None, None]:
    """Yields the mean step time of each job.

    The machine's speed drifts by more than the 1% in question. So the jobs take short turns, and
    all processes of the others are stopped meanwhile.
    """
    for launcher in launchers:
        launcher.start(TWO)
    jobs = [warmed_up(launcher, gap) for launcher in launchers]
    try:
        for job in jobs:
            job.stop()
        while True:
            rounds = [[job.take_turn() for job in jobs] for _ in range(TURNS)]
            yield [
                1000 * sum(seconds for seconds, _ in turns) / sum(steps for _, steps in turns)
                for turns in zip(*rounds, strict=True)
            ]
    finally:
        for job in jobs:
            job.resume()
