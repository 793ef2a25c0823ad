"""Carries a function to the ranks in their environment, and their return values back."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from muster._modules import use_copies
from muster._reports import ReturnValues, set_result, to_json

VARIABLE = "MUSTER_CALL_{}"
# Beside the call, so that a host with an older version of this package can still read that.
WORKING_DIR = "MUSTER_CALL_WORKING_DIR"
MODULES = "MUSTER_CALL_MODULES"
PICKLED = "muster.pickled"
# Linux allows 128 KiB in one variable, and muster 1 MiB in a job's command and environment.
PIECE_BYTES = 100_000
CALL_BYTES = 900_000


def _dump(value: object) -> str:
    import cloudpickle

    return base64.b64encode(zlib.compress(cloudpickle.dumps(value))).decode()


def _load(text: str) -> Any:
    return pickle.loads(zlib.decompress(base64.b64decode(text)))


def encode_call(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, str]:
    paths = [os.path.abspath(path) for path in sys.path]
    text = json.dumps([sys.version_info[:2], paths, _dump((function, args, kwargs))])
    if len(text) > CALL_BYTES:
        raise ValueError(
            f"the function, its arguments and the globals that it uses pickle to {len(text):,} "
            f"bytes, and the limit is {CALL_BYTES:,}; have it load large data from a file"
        )
    starts = range(0, len(text), PIECE_BYTES)
    return {VARIABLE.format(n): text[at : at + PIECE_BYTES] for n, at in enumerate(starts)}


def _take_call() -> Any:
    names = itertools.takewhile(os.environ.__contains__, map(VARIABLE.format, itertools.count()))
    version, paths, call = json.loads("".join(map(os.environ.pop, names)))
    if tuple(version) != sys.version_info[:2]:
        sys.exit(
            f"muster: the function was pickled by Python {version[0]}.{version[1]}, and this is "
            f"{sys.version.split()[0]}; name the same version with muster.run(python=...)"
        )
    use_copies(paths, os.environ.pop(WORKING_DIR, None), os.environ.pop(MODULES, None))
    return _load(call)


def _is_json(value: object) -> bool:
    """Whether it would come back from JSON as it is."""
    if type(value) is dict:
        return all(type(k) is str and k != PICKLED and _is_json(v) for k, v in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    if type(value) is int:
        return abs(value) < 2**53
    if type(value) is str:
        return value.isprintable()
    return type(value) in (float, bool, type(None)) and json.loads(to_json(value)) == value


def decode_result(result: object) -> Any:
    return _load(result[PICKLED]) if isinstance(result, dict) and PICKLED in result else result


def main() -> None:
    ReturnValues.are_results = False
    function, args, kwargs = _take_call()
    value = function(*args, **kwargs)
    with contextlib.suppress(RecursionError):
        if _is_json(value):
            set_result(value)
            return
    set_result({PICKLED: _dump(value)})
