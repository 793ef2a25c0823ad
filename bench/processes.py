"""What /proc says of other processes."""

import contextlib
import re
import time
from pathlib import Path


def family(pid: int) -> list[int]:
    """The process and its descendants, each after its parent."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    members = [pid]
    for member in members:
        members += children.get(member, [])
    return members


def megabytes(pid: int, kind: str) -> float:
    summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(rf"^{kind}: +(\d+) kB", summary, re.MULTILINE))) * 1024 / 1e6


def has_loaded_torch(pid: int) -> bool:
    return "libtorch" in Path(f"/proc/{pid}/maps").read_text()


def cpu_share(pids: list[int], seconds: float) -> float:
    """Watches for that long. Raises OSError if one of them ends."""

    def used() -> float:
        # Each process's CPU clock, by Linux's numbering: /proc/PID/stat counts whole ticks.
        return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)

    before = used()
    time.sleep(seconds)
    return (used() - before) / seconds
