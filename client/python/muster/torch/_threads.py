"""Runs a function beside training."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


def in_background(name: str, function: Callable[[], None]) -> Future[None]:
    """The process does not exit before it has ended."""
    executor = ThreadPoolExecutor(1, name)
    outcome = executor.submit(function)
    executor.shutdown(wait=False)
    return outcome
