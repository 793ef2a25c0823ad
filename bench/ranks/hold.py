"""Usage: hold.py MODULES_FILE SCRIPT [ARGUMENT...]

Imports the modules that the file lists, stops itself, and runs the script when it is continued. At
SIGUSR1 it writes to the file all that has been imported by then.
"""

import contextlib
import gc
import importlib
import os
import pkgutil  # noqa: F401  runpy would import it after the hold.
import runpy
import signal
import sys
from pathlib import Path


class Onlooker:
    """sys.modules has the order in which imports ended, which would enter cycles elsewhere."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        self.names.append(name)


def main() -> None:
    listing, sys.argv = Path(sys.argv[1]), sys.argv[2:]
    onlooker = Onlooker()
    sys.meta_path.insert(0, onlooker)

    def write_listing(*_: object) -> None:
        draft = listing.with_suffix(".new")
        draft.write_text("\n".join(name for name in onlooker.names if name in sys.modules))
        draft.replace(listing)

    for name in listing.read_text().split():
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    listing.unlink()
    # Or a full collection, which the imports have made due, could fall in the time measured.
    gc.collect()
    signal.signal(signal.SIGUSR1, write_listing)
    os.kill(os.getpid(), signal.SIGSTOP)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
