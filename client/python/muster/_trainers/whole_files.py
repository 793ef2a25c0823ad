"""Looking into a checkpoint's files without loading them, which is slow and may run code."""

from __future__ import annotations

import json
import pickletools
import zipfile
from pathlib import Path


def _is_whole_safetensors(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if 8 + length > size:
            return False
        header = json.loads(file.read(length))
    ends = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return bool(size >= 8 + length + max(ends, default=0))


def _is_whole_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4)
    # The format from before PyTorch 1.6 has no mark at its end.
    if start != b"PK\x03\x04":
        return len(start) == 4 and any(start)
    with zipfile.ZipFile(path):
        return True


def is_whole(path: Path) -> bool:
    """Files of a format that is not known here count as whole.

    Errors other than a missing file are raised: to skip a checkpoint for those would lose work.
    """
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            return _is_whole_safetensors(path)
        elif path.suffix in (".pt", ".pth", ".bin", ".ckpt"):
            return _is_whole_torch_file(path)
    except (FileNotFoundError, ValueError, zipfile.BadZipFile):
        return False
    return path.exists()


def peek(path: Path, *keys: str) -> dict[str, object]:
    """Those keys that occur in a whole file of torch.save(), with the first value of each.

    A value that is not a number, a string or a bool is given as None.
    """
    found: dict[str, object] = {}
    if not zipfile.is_zipfile(path):
        return found
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        key = None
        for operation, word, _ in pickletools.genops(archive.read(names[0]) if names else b"."):
            if len(found) == len(keys):
                break
            if "PUT" in operation.name:
                continue
            if key:
                found[key] = {"NEWTRUE": True, "NEWFALSE": False}.get(operation.name, word)
            key = word if word in keys and word not in found else None
    return found
