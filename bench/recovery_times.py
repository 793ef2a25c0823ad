"""Times starts and resets. Each measure runs one job, and yields the samples that it can give."""

import itertools
import os
import signal
import time
from collections.abc import Iterator, Sequence

from launchers.bare import Held
from launchers.base import Launcher, Size
from marks import Mark
from programs import SAVE_EVERY

SETTLE_SECONDS = 1.5
TWO = Size(2, 2, 2)


def elapsed_ms(since: float, marks: Sequence[Mark]) -> float:
    return (max(mark.time for mark in marks) - since) * 1000


def running_steadily(launcher: Launcher, world: int, after: Sequence[Mark] = ()) -> list[Mark]:
    """A peer may regroup once more after it has first reached its size."""
    ranks = None
    while ranks != (ranks := launcher.formed(world, after)):
        time.sleep(SETTLE_SECONDS)
    return ranks


def between_checkpoints(launcher: Launcher, rank: Mark) -> None:
    """Waits until there is a checkpoint to resume from, and the next is not being written."""

    def is_between() -> bool:
        saves, steps = divmod(len(launcher.marks.following(rank)), SAVE_EVERY)
        return saves > 0 and 2 <= steps <= SAVE_EVERY - 3

    if launcher.program.saves:
        launcher.wait_for(is_between, "a checkpoint")


def kill(launcher: Launcher, ranks: Sequence[Mark], victim: int) -> tuple[float, list[Mark]]:
    """Returns when, and the first marks of all lives until then."""
    before = launcher.marks.firsts()
    if before[-1] not in ranks:
        raise RuntimeError("the job regrouped with no fault")
    killed = time.time()
    os.kill(ranks[victim].pid, signal.SIGKILL)
    return killed, before


def faults(
    launcher: Launcher, size: Size, gap: float
) -> Iterator[tuple[float, list[Mark], set[int]]]:
    """Kills a rank for each item, which adds the survivors' pids to what kill() returns.

    No host is struck twice, since muster would blacklist it.
    """
    launcher.start(size)
    killed, before = 0.0, list[Mark]()
    for victim in [*range(1, size.hosts), 0] if launcher.replaces_ranks else [1]:
        ranks = running_steadily(launcher, size.hosts, before)
        launcher.warm_up(ranks, gap)
        time.sleep(max(0, killed + gap - time.time()))
        between_checkpoints(launcher, ranks[0])
        killed, before = kill(launcher, ranks, victim)
        yield killed, before, {rank.pid for rank in ranks if rank.rank != victim}


def restart(launcher: Launcher, gap: float) -> Iterator[float]:
    for killed, before, _ in faults(launcher, TWO, gap):
        yield elapsed_ms(killed, launcher.formed(2, before))


def restart_shells(launcher: Launcher, _gap: float) -> Iterator[float]:
    killed, before, _ = next(faults(launcher, Size(2, 1, 3), 0))
    yield elapsed_ms(killed, launcher.formed(2, before))


def next_steps(launcher: Launcher, pids: set[int], after: Sequence[Mark]) -> list[Mark]:
    """At whatever size, since a replacement may be there at once."""

    def first_marks() -> list[Mark] | None:
        by_pid = {mark.pid: mark for mark in reversed(launcher.marks.firsts(after))}
        return [by_pid[pid] for pid in pids] if pids <= by_pid.keys() else None

    return launcher.wait_for(first_marks, "a step of the survivors")


def recover_in_place(launcher: Launcher, gap: float) -> Iterator[float]:
    """Of three ranks, since one survivor alone would have nobody to connect to."""
    for killed, before, survivors in faults(launcher, Size(3, 2, 3), gap):
        yield elapsed_ms(killed, next_steps(launcher, survivors, before))


def step_on(launcher: Launcher, _gap: float, hosts: int) -> Iterator[float]:
    """Until any rank steps, because Horovod now and then takes a survivor down with the victim."""
    killed, before, _ = next(faults(launcher, Size(hosts, 1, hosts), 0))
    marks = launcher.wait_for(lambda: launcher.marks.firsts(before), "a step of the survivors")
    yield elapsed_ms(killed, marks[:1])


def stall(launcher: Launcher, gap: float, hosts: int = 2, then: int = 3) -> Iterator[float]:
    launcher.start(Size(hosts, 2, 3))
    launcher.warm_up(running_steadily(launcher, hosts), gap)
    before = launcher.marks.firsts()
    began = time.time()
    (launcher.add_host if then > hosts else launcher.remove_host)()
    resumed = launcher.formed(then, before)[0].time
    marks = itertools.chain(*launcher.marks.lives().values())
    steps = sorted(mark.time for mark in marks if mark.rank == 0 and mark.time <= resumed)
    yield 1000 * max(end - start for start, end in itertools.pairwise(steps) if end > began)


def launch(launcher: Launcher, _gap: float) -> Iterator[float]:
    began = time.time()
    launcher.run_alone()
    yield elapsed_ms(began, launcher.formed(1))


def start_cold(launcher: Launcher, _gap: float) -> Iterator[float]:
    began = time.time()
    launcher.start(TWO)
    yield elapsed_ms(began, launcher.formed(2))


def release_held(launcher: Launcher, _gap: float) -> Iterator[float]:
    """The first two starts only show what the script imports, as it begins and as it resumes."""
    assert isinstance(launcher, Held)
    for start in itertools.count():
        before = launcher.marks.firsts()
        launcher.start(TWO)
        released = launcher.release()
        ranks = launcher.formed(2, before)
        if start >= 2:
            yield elapsed_ms(released, ranks)
        between_checkpoints(launcher, ranks[0])
        launcher.end()
