"""Runs the contenders of one row, and gathers their samples."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

from cluster import Cluster, empty_cluster
from launchers.base import Launcher
from programs import Environment, Program

Measure = Callable[[Launcher, float], Iterator[float]]


@dataclass(frozen=True)
class SideBySide:
    """A measure that has the jobs of all contenders at once, and yields a sample for each."""

    measure: Callable[[Sequence[Launcher], float], Generator[list[float], None, None]]


@dataclass(frozen=True)
class Contender:
    name: str
    launcher: Callable[[Cluster, Program], Launcher]
    program: Program | None = None  # In place of the row's.
    measure: Measure | None = None  # The same.
    environment: Environment | None = None  # The launcher's.
    is_extra: bool = False  # It runs only when asked for.
    is_for_gpus: bool = True


@dataclass(frozen=True)
class Settings:
    repeats: int
    gap: float
    gpus: Sequence[str]


@dataclass
class Entry:
    """A contender in a row. One with a problem has no samples."""

    contender: Contender
    program: Program
    samples: list[float] = field(default_factory=list)
    problem: str | None = None
    has_failed: bool = False

    def __post_init__(self) -> None:
        for environment in self.contender.environment, self.program.environment:
            if environment and not environment.program().exists():
                self.problem = (
                    f"it needs the {environment.name} environment; run {environment.setup}"
                )


@contextlib.contextmanager
def running(entries: Sequence[Entry], settings: Settings) -> Iterator[list[Launcher]]:
    """A launcher for each. If they fail, their logs are shown and the benchmark goes on."""
    with contextlib.ExitStack() as stack:
        launchers = [
            entry.contender.launcher(stack.enter_context(empty_cluster()), entry.program)
            for entry in entries
        ]
        for launcher in launchers:
            launcher.gpus = settings.gpus
        try:
            yield launchers
        except (OSError, RuntimeError, KeyboardInterrupt) as error:
            for launcher in launchers:
                for process in launcher.cluster.processes:
                    print(f"--- {process.log.name}\n{process.output()[-3000:]}", file=sys.stderr)
            if isinstance(error, KeyboardInterrupt):
                raise
            for entry in entries:
                entry.samples, entry.problem, entry.has_failed = [], str(error), True


def sample(entries: Sequence[Entry], measure: Measure | SideBySide, settings: Settings) -> None:
    """Contenders take turns, a job at a time, until each has its samples or a problem."""
    while due := [e for e in entries if not e.problem and len(e.samples) < settings.repeats]:
        if isinstance(measure, SideBySide):
            with (
                running(due, settings) as launchers,
                contextlib.closing(measure.measure(launchers, settings.gap)) as rounds,
            ):
                for samples in itertools.islice(rounds, settings.repeats):
                    for entry, value in zip(due, samples, strict=True):
                        entry.samples.append(value)
            continue
        for entry in due:
            with running([entry], settings) as (launcher,):
                values = (entry.contender.measure or measure)(launcher, settings.gap)
                entry.samples += itertools.islice(values, settings.repeats - len(entry.samples))
