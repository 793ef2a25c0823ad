"""Works out from the steps that ranks have noted how much time each fault has cost."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple


class Step(NamedTuple):
    began: float
    ended: float
    number: int
    rank: int
    world: int
    pid: int


class Loss(NamedTuple):
    fault: str
    seconds: float
    longest_stall: float
    steps_again: int


def read_steps(folder: Path) -> list[Step]:
    path = folder / "steps"
    rows = (line.split() for line in (path.read_text() if path.exists() else "").split("\n")[:-1])
    return [Step(float(row[0]), float(row[1]), *map(int, row[2:])) for row in rows]


def of_rank_zero(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.rank == 0]


def new_steps(steps: Sequence[Step]) -> list[Step]:
    """Those that took the job further than it had been."""
    found: list[Step] = []
    for step in of_rank_zero(steps):
        if not found or step.number > found[-1].number:
            found.append(step)
    return found


def bare_seconds(steps: Sequence[Step]) -> dict[int, float]:
    """By size. The lower quartile leaves out steps that a save or an import ran beside."""
    times: dict[int, list[float]] = {}
    for step in of_rank_zero(steps):
        times.setdefault(step.world, []).append(step.ended - step.began)
    return {world: sorted(each)[len(each) // 4] for world, each in times.items()}


def save_seconds(steps: Sequence[Step], every: int) -> float:
    """What a save adds to the steps up to the next. The first is left out, since it sets up."""
    ends = [step.ended for step in new_steps(steps) if step.number % every == 0][1:]
    bare = bare_seconds(steps)[steps[0].world]
    return max(0, statistics.mean(b - a for a, b in itertools.pairwise(ends)) - every * bare)


def losses(
    steps: Sequence[Step], faults: Sequence[tuple[str, float]], bare: dict[int, float]
) -> Iterator[Loss]:
    """Each fault bears all the time up to the next in which no new step was being computed."""
    new, every = new_steps(steps), of_rank_zero(steps)
    edges = [max(step.ended for step in new if step.ended < at) for _, at in faults]
    windows = itertools.pairwise([*edges, new[-1].ended])
    for (fault, _), (start, end) in zip(faults, windows, strict=True):
        pairs = [(a, b) for a, b in itertools.pairwise(new) if start < b.ended <= end]
        stalls = [b.ended - a.ended - bare[b.world] for a, b in pairs]
        taken = sum(start < step.ended <= end for step in every)
        yield Loss(fault, sum(stalls), max(stalls), taken - len(pairs))
