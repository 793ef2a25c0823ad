"""Lets a Horovod worker do its imports before it has a rank. It runs as `sitecustomize`.

A new worker reads its ranks from the environment, in its first `hvd.init()`. This has it ask its
agent for them at that moment, and at each later init, when its interface may have changed.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class AllInStep:
    """Whether every rank has come from the same commit, so that the state need not be broadcast.

    Horovod takes that from the notice, which is sent before anyone knows. But it tests the value
    only after the next init.
    """

    is_claimed = is_confirmed = False

    def __bool__(self) -> bool:
        return self.is_confirmed


in_step = AllInStep()


def ask(method: str, path: str) -> str:
    import http.client

    agent = http.client.HTTPConnection("127.0.0.1", int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"]))
    try:
        agent.connect()
        agent.sock.settimeout(None)  # Whatever default the script has set.
        agent.request(method, path)
        response = agent.getresponse()
        text = response.read().decode()
        if response.status != http.HTTPStatus.OK:
            raise ConnectionError(f"muster: {text or response.reason}")
        return text
    finally:
        agent.close()


def fetch_ranks() -> None:
    answer = ask("GET", "/muster/variables-in-step" if in_step.is_claimed else "/muster/variables")
    variables = dict(line.split("=", 1) for line in answer.splitlines())
    in_step.is_claimed, in_step.is_confirmed = False, bool(variables.pop("ALL_IN_STEP", ""))
    os.environ.update(variables)


def say_exiting(pid: int) -> None:
    """Runs before Horovod's own exit handler upsets the peers, so that they are not blamed."""
    import contextlib

    if os.getpid() == pid:
        with contextlib.suppress(OSError):
            ask("PUT", "/muster/exiting")


def wrap_init(basics: ModuleType) -> None:
    import atexit
    import functools

    init = basics.HorovodBasics.init

    @functools.wraps(init)
    def hooked_init(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_initialized() or "HOROVOD_GLOO_RENDEZVOUS_PORT" not in os.environ:
            return init(self, *args, **kwargs)
        fetch_ranks()
        result = init(self, *args, **kwargs)
        # Each init registers Horovod's handler again, and the last to be registered runs first.
        atexit.unregister(say_exiting)
        atexit.register(say_exiting, os.getpid())
        return result

    basics.HorovodBasics.init = hooked_init


def wrap_check(elastic: ModuleType) -> None:
    import functools

    check = elastic.State.check_host_updates

    @functools.wraps(check)
    def check_host_updates(self: Any) -> None:
        try:
            check(self)
        except elastic.HostsUpdatedInterrupt as interrupt:
            interrupt.skip_sync = in_step
            in_step.is_claimed, in_step.is_confirmed = True, False
            raise

    elastic.State.check_host_updates = check_host_updates


class Finder:
    """Has each of these modules wrapped as it is imported."""

    def __init__(self) -> None:
        self.wrappers = {"horovod.common.basics": wrap_init, "horovod.common.elastic": wrap_check}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        wrap = self.wrappers.pop(name, None)
        if wrap is None:
            return None
        import importlib.util

        spec = importlib.util.find_spec(name)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    wrap(module)

            loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, Finder())

# Make way for the installation's own module of this name. If it has none, Python ignores the error.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
del sys.modules[__name__]
__import__(__name__)
