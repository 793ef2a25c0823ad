"""What a rank tells the people and programs that follow its job."""

from __future__ import annotations

import decimal
import json
import math
from collections.abc import Mapping

from muster._agent import connect, warn


def _plain(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    # Many readers of JSON, muster's among them, refuse longer integers and lone surrogates.
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return _plain(float(decimal.Decimal(value)))
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, Mapping):
        return {_plain(k) if isinstance(k, str) else k: _plain(v) for k, v in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def to_json(value: object) -> str:
    """Tensors and arrays become numbers or lists; NaN and the infinities become strings."""
    return json.dumps(_plain(value), separators=(",", ":"))


def report(metrics: Mapping[str, object] | None = None, /, **more: object) -> None:
    """Sends metrics, as in report(loss=0.3) or report({"val/loss": 0.4}): 64 KiB at most."""
    if agent := connect():
        agent.report(to_json({**(metrics or {}), **more}))


def report_dataset(name: str, id: object) -> None:
    """Records which data this rank reads. `id` is a version, a hash or the like."""
    if agent := connect():
        agent.report_dataset(name, str(id))


def set_result(value: object) -> None:
    """Sets what `muster wait --json` gives for this rank: 3 MiB of JSON at most."""
    if agent := connect():
        agent.set_result(to_json(value))


class ReturnValues:
    """What becomes of an elastic function's return value."""

    are_results = True

    @classmethod
    def record(cls, value: object) -> None:
        """The training is done, so a value that cannot be sent does not fail the rank."""
        if not cls.are_results:
            return
        try:
            set_result(value)
        except (TypeError, ValueError, RecursionError, OSError) as error:
            warn(f"this rank has no result: {error}; return up to 3 MiB of numbers, text or lists")
