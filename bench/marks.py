"""The lines that ranks leave in a file, from which every time of bench/recovery is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MARKS = "marks"


@dataclass(frozen=True)
class Mark:
    """A rank has started, or has finished a step. Its `life` changes at every reset."""

    time: float
    rank: int
    world: int
    pid: int
    life: str

    @staticmethod
    def parse(line: str) -> "Mark":
        time, rank, world, pid, life = line.split()
        return Mark(float(time.replace(",", ".")), int(rank), int(world), int(pid), life)


class Marks:
    """Reads only what is new, so that watching takes no CPU from the ranks."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / MARKS
        self._file.touch()
        self._read_to = 0
        self._lives: dict[str, list[Mark]] = {}

    def lives(self) -> dict[str, list[Mark]]:
        """The marks of each life, oldest first."""
        with self._file.open("rb") as file:
            file.seek(self._read_to)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._read_to += len(whole_lines + newline)
        for mark in map(Mark.parse, whole_lines.decode().splitlines()):
            self._lives.setdefault(mark.life, []).append(mark)
        return self._lives

    def firsts(self, after: Sequence[Mark] = ()) -> list[Mark]:
        """The first mark of each life, but for those in `after`."""
        return [life[0] for life in self.lives().values() if life[0] not in after]

    def following(self, first: Mark) -> list[Mark]:
        return self.lives()[first.life]
