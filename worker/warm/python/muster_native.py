"""Finds variables that no loaded C code can have read, and that may therefore differ."""

from __future__ import annotations

import os

from muster_plan import read_file

CHUNK_BYTES = 1 << 22
# Python reads these as it starts, before we can watch.
STARTUP = (b"PYTHON", b"HOME", b"LD_", b"LC_")
DIGITS_MIN = 4
PLACE = {b"RANK", b"LOCAL_RANK", b"WORLD_SIZE", b"LOCAL_WORLD_SIZE"}
# Gigabytes of code that do no more with its place as they load than label their logs.
KNOWN = (b"/torch/", b"/triton/", b"/nvidia/", b"/libnccl", b"/libcu")


def looks_new_each_time(value: bytes | None) -> bool:
    """As a time, a pid or a random name does. Looking for every variable would take seconds."""
    return sum(byte in b"0123456789" for byte in value or b"") >= DIGITS_MIN


def loaded_files() -> list[bytes]:
    rows = (line.split(None, 5) for line in read_file("/proc/self/maps").splitlines())
    paths = {row[5] for row in rows if row[5:] and b"x" in row[1] and os.path.isfile(row[5])}
    return sorted(paths, key=os.path.getsize)


class NativeCode:
    def __init__(self) -> None:
        self.searched: set[tuple[bytes, bytes]] = set()
        self.found: dict[bytes, bytes] = {}  # A name, and a file that has it.

    def search(self, path: bytes, names: set[bytes]) -> None:
        """No file is searched twice for a name, since a rank that starts may be waiting."""
        names = {name for name in names - self.found.keys() if (path, name) not in self.searched}
        if not names:
            return
        self.searched |= {(path, name) for name in names}
        with open(path, "rb", buffering=0) as file:
            text = b""
            while names - self.found.keys() and (chunk := file.read(CHUNK_BYTES)):
                text = text[-256:] + chunk
                self.found |= {name: path for name in names if name + b"\0" in text}

    def unaware_of(self, names: set[bytes]) -> set[bytes]:
        names = {name for name in names if not name.startswith(STARTUP)}
        for path in loaded_files() if names else ():
            self.search(path, names)
        return names - self.found.keys()

    def reader_of_place(self) -> bytes | None:
        """A loaded file that has one of those names, and not as the end of a longer one."""
        names = {b"\0" + name for name in PLACE}
        for path in loaded_files():
            if not any(part in path for part in KNOWN):
                self.search(path, names)
        return next((self.found[name] for name in sorted(names) if name in self.found), None)
