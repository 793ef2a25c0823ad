"""Lets a Horovod worker do its imports before it has a place. It runs as `sitecustomize`.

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
    def init_in_place(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_initialized() or "HOROVOD_GLOO_RENDEZVOUS_PORT" not in os.environ:
            return init(self, *args, **kwargs)
        for line in ask("GET", "/muster/variables").splitlines():
            name, _, value = line.partition("=")
            os.environ[name] = value
        result = init(self, *args, **kwargs)
        # Each init registers Horovod's handler again, and the last to be registered runs first.
        atexit.unregister(say_exiting)
        atexit.register(say_exiting, os.getpid())
        return result

    basics.HorovodBasics.init = init_in_place


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "horovod.common.basics":
            return None
        import importlib.util

        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_wrap(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    wrap_init(module)

            loader.exec_module = execute_and_wrap
        return spec


sys.meta_path.insert(0, Finder())

# Make way for the installation's own module of this name. If it has none, Python ignores the error.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
del sys.modules[__name__]
__import__(__name__)
