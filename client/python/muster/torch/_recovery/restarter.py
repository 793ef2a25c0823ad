"""For a PyTorch that cannot recover in place: each reset ends the process, and starts another."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from muster._agent import Agent, warn
from muster._watch import end_watch, restart_watch
from muster.torch import _internals
from muster.torch._group import Group, Leave, backend_for, has_notice, initialize_without_muster
from muster.torch._recovery.runner import Options
from muster.torch._state_manager import StateManager

T = TypeVar("T")

_TESTED = "{}.{} to {}.{}".format(*_internals.OLDEST, *_internals.NEWEST)


def must_restart(backend: str | None) -> bool:
    """Says so too, and why."""
    name, version = f"PyTorch {torch.__version__}", _internals.version()
    remedy = f"use PyTorch {_TESTED}"
    if version < _internals.OLDEST:
        problem = f"{name} is too old"
    elif lacking := _internals.missing(uses_nccl=False):
        problem = f"{name} has no {', '.join(lacking)}"
    elif "nccl" in backend_for(backend) and (lacking := _internals.missing(uses_nccl=True)):
        problem = f"{name} cannot abort NCCL (it has no {', '.join(lacking)})"
        remedy = "use PyTorch 2.7 to {}.{}".format(*_internals.NEWEST)
    else:
        if version > _internals.NEWEST:
            warn(f"recovery in place is tested on PyTorch {_TESTED}, and this is {name}")
        return False
    warn(
        f"{problem}, so each reset will restart the ranks, from State's checkpoint if it has one; "
        f"to recover in place, {remedy}"
    )
    return True


class Restarter:
    """Takes the place of Runner. It never joins, so the agent treats this as any other rank."""

    def __init__(self, agent: Agent) -> None:
        if "MASTER_ADDR" not in os.environ:
            raise RuntimeError("the other ranks recover in place; give every host their PyTorch")
        agent.set_progress(_internals.count_collectives)

    def run(self, _manager: StateManager, options: Options, enter: Callable[[Group], T]) -> T:
        """Calls `enter` once. After a notice, the ranks save at their next commit and exit."""
        initialize_without_muster(options.backend, options.timeout)
        generation = int(os.environ["MUSTER_GENERATION"])
        group = Group(generation, None, options.timeout, has_notice)
        restart_watch()
        with contextlib.suppress(Leave):
            return enter(group)
        end_watch()
        # An exit ahead of this rank's own notice would count as the job's end.
        while not has_notice():
            time.sleep(0.01)
        sys.exit(0)
