"""The decorator that makes a training function outlast resets."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, overload

import torch.distributed as dist

from muster._agent import Agent, Hook, connect
from muster._reports import ReturnValues
from muster._watch import end_watch
from muster.torch._commits.local_numbers import Locals
from muster.torch._group import Group, initialize_without_muster
from muster.torch._recovery.forks import spare_inherited_garbage
from muster.torch._recovery.restarter import Restarter, must_restart
from muster.torch._recovery.runner import Options, Runner
from muster.torch._state import State
from muster.torch._state_manager import StateManager

F = TypeVar("F", bound=Callable[..., Any])

_runners: dict[Agent, Runner | Restarter] = {}
_calls = itertools.count(1)

spare_inherited_garbage()


def _runner(agent: Agent, options: Options) -> Runner | Restarter:
    """The first call chooses, since later ones go on in its process group."""
    if agent not in _runners:
        _runners[agent] = Restarter(agent) if must_restart(options.backend) else Runner(agent)
    return _runners[agent]


def _hooks(name: str, given: Hook | Iterable[Hook] | None) -> Sequence[Hook]:
    hooks = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if not all(map(callable, hooks)):
        raise TypeError(f"{name} must be a function that takes a muster.View, or a list of them")
    return hooks


def _run(function: Callable[[], Any], variables: Locals, state: State, options: Options) -> Any:
    if Group.current:
        raise RuntimeError("one elastic function cannot call another; decorate only the outer")
    with state._manager.kept():
        return _run_kept(function, variables, state._manager, options)


def _run_kept(
    function: Callable[[], Any], variables: Locals, manager: StateManager, options: Options
) -> Any:
    call = next(_calls)

    def enter(group: Group) -> Any:
        Group.current = group
        try:
            value = manager.run(function, group, call, variables)
            end_watch()
            manager.finish(group)
            return value
        finally:
            Group.current = None

    if agent := connect():
        value = _runner(agent, options).run(manager, options, enter)
        ReturnValues.record(value)
        return value
    if os.environ.get("MUSTER_SOCKET"):
        raise RuntimeError("call @elastic in the process that uses muster, and not in a fork")
    initialize_without_muster(options.backend, options.timeout)
    restarts = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    return enter(Group(restarts, None, options.timeout))


@overload
def elastic(backend: F, /) -> F: ...
@overload
def elastic(
    backend: str | None = None,
    *,
    finalize: Hook | Iterable[Hook] | None = None,
    finalize_timeout: float = 30,
    health_check: Hook | Iterable[Hook] | None = None,
    health_check_timeout: float = 30,
    unwind_timeout: float | None = None,
    timeout: timedelta | None = None,
) -> Callable[[F], F]: ...
def elastic(
    backend: Any = None,
    *,
    finalize: Hook | Iterable[Hook] | None = None,
    finalize_timeout: float = 30,
    health_check: Hook | Iterable[Hook] | None = None,
    health_check_timeout: float = 30,
    unwind_timeout: float | None = None,
    timeout: timedelta | None = None,
) -> Any:
    """Enters a function once a generation, with the process group ready and its State in sync.

    backend: by default NCCL with a GPU, and otherwise Gloo.
    finalize, health_check: called in order with a muster.View at each reset, after the rollback.
        If one raises or overruns its seconds, or a check returns False, the rank is replaced.
    unwind_timeout: how long after a failure a rank may take to reach a collective or a commit;
        by default the job's --grace.
    timeout: the process group's.

    What the function returns becomes the rank's result. Outside muster it is entered once.
    """
    if callable(backend):
        return elastic()(backend)
    if not all(
        limit is None or limit > 0
        for limit in (finalize_timeout, health_check_timeout, unwind_timeout)
    ):
        raise ValueError("the time-outs of @elastic must be above 0 seconds")
    if backend and not dist.is_backend_available(backend):
        raise ValueError(f"this PyTorch has no backend {backend!r}; try 'gloo' or 'nccl'")
    finalizers, checks = _hooks("finalize", finalize), _hooks("health_check", health_check)
    options = Options(
        backend, timeout, finalizers, finalize_timeout, checks, health_check_timeout, unwind_timeout
    )

    def decorate(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            states = [value for value in (*args, *kwargs.values()) if isinstance(value, State)]
            if len(states) != 1:
                raise TypeError("an elastic function takes exactly one muster.torch.State")
            return _run(lambda: function(*args, **kwargs), Locals(function), states[0], options)

        return wrapper

    return decorate
