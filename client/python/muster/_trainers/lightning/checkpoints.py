"""The files that Lightning's Trainer saves."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from muster._trainers.whole_files import is_whole, peek


def _step_in(path: Path) -> int | None:
    """None unless training can resume from it."""
    found = peek(path, "global_step", "optimizer_states") if is_whole(path) else {}
    step = found.get("global_step")
    # With save_weights_only the optimizers are left out.
    return step if isinstance(step, int) and "optimizer_states" in found else None


def last_checkpoint(folder: str | os.PathLike[str]) -> str | None:
    """The whole .ckpt file of the highest step in that folder, or None if there is none."""
    found = [
        (step, path.stat().st_mtime_ns, path.name.startswith("last"), str(path))
        for path in Path(folder).expanduser().glob("*.ckpt")
        if path.is_file() and (step := _step_in(path)) is not None
    ]
    return max(found)[-1] if found else None


def is_cut_short(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path) and not is_whole(Path(path))


def save_whole(save: Any, checkpoint: Any, path: Any, *args: Any, **kwargs: Any) -> None:
    """Lightning writes to the temporary folder, and from another disk copies over the old file."""
    if "://" in str(path):
        save(checkpoint, path, *args, **kwargs)
        return
    path = Path(path).expanduser()
    partial = path.with_name(f".{path.name}.partial")
    save(checkpoint, str(partial), *args, **kwargs)
    partial.replace(path)
