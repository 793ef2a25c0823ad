"""Keeps a fork, such as a loader's worker, from collecting the garbage that it inherits.

That may hold a past generation's Gloo group, whose end waits for threads that a fork lacks.
"""

from __future__ import annotations

import gc
import os
import threading

_forking = threading.local()


def _pause() -> None:
    """Other libraries' handlers run in the fork before ours, and could start a collection."""
    _forking.was_enabled = gc.isenabled()
    gc.disable()


def _resume() -> None:
    if _forking.was_enabled:
        gc.enable()


def _resume_in_fork() -> None:
    gc.freeze()
    _resume()


def spare_inherited_garbage() -> None:
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_in_fork)
