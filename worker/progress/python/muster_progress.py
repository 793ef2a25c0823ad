"""Times a rank's imports, and puts muster's hooks into PyTorch and JAX as they are imported.

Dynamo may trace into a hook, and would then import that hook's module, which is hidden. So each
asks first whether it is being traced, and uses no global name until then.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from muster_files import TIMED_FUNCTIONS, time_files
from muster_gpu import find_gpu
from muster_jax import JAX_MODULES, hook_jax
from muster_page import CLOCK, IMPORTS, page, read_clock
from muster_steps import count_steps
from muster_waits import time_tensor_waits, time_waits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

bootstrap: Any = sys.modules["_frozen_importlib"]
# Before the script's folder is on the path.
mmap: Any = __import__("mmap")
FUNCOL, DYNAMO = "torch.distributed._functional_collectives", "torch._dynamo.eval_frame"
WATCHED = {"torch", FUNCOL, DYNAMO, *TIMED_FUNCTIONS, *JAX_MODULES}


def own_code() -> list[Any]:
    """All of it, with the functions that others make."""
    found = []
    for function in count_steps, time_waits, time_files, find_gpu, own_code, page.add_step:
        names: Any = function.__globals__
        owners = [names, *(vars(each) for each in names.values() if isinstance(each, type))]
        found += [getattr(each, "__code__", None) for owner in owners for each in owner.values()]
    for code in found:
        found += [each for each in getattr(code, "co_consts", ()) if hasattr(each, "co_consts")]
    return [code for code in found if code] + page.renamed_code


def has_old_torch() -> bool:
    version = str(getattr(sys.modules["torch"], "__version__", ""))
    return version.startswith(("1.", "2.0.", "2.1.", "2.2.", "2.3.", "2.4.", "2.5."))


def explain(name: str, error: Exception) -> str:
    if has_old_torch():
        return f"that needs PyTorch 2.6 or later, and this is {sys.modules['torch'].__version__}"
    return f"{name} differs from what muster expects ({type(error).__name__}: {error})"


class Hooks:
    def __init__(self) -> None:
        self.path = ""  # Of the page, once this process is a rank.
        self.has_torch = self.is_importing = False
        self.failure = ""
        self.put_off: list[str] = []

    def install(self) -> None:
        """Before any import, also in an early interpreter, whose modules must come out the same."""
        plain, thread = bootstrap._find_and_load, _thread.get_ident()

        def _find_and_load(name: str, import_: Any, *args: Any, **kwargs: Any) -> Any:
            is_new = name in WATCHED and name not in sys.modules
            began = 0 if self.is_importing or _thread.get_ident() != thread else read_clock(CLOCK)
            self.is_importing |= bool(began)
            try:
                module = plain(name, import_, *args, **kwargs)
            finally:
                if began:
                    self.is_importing = False
                    page.words[IMPORTS] += read_clock(CLOCK) - began
            if is_new:
                self.on_import(name)
            return module

        # Python leaves the frames of that file out of tracebacks and warnings.
        code = _find_and_load.__code__
        _find_and_load.__code__ = code.replace(co_filename=plain.__code__.co_filename)
        bootstrap._find_and_load = _find_and_load
        for name in sorted(WATCHED & sys.modules.keys()):  # As by a .pth file.
            self.on_import(name)

    def attach(self, path: str) -> None:
        """This process is a rank from now on."""
        self.path = path
        page.words[IMPORTS] = 0
        self.begin()

    def on_import(self, name: str) -> None:
        if name in JAX_MODULES:
            hook_jax(name)
            return
        if name != "torch" and not self.has_torch:
            self.put_off.append(name)
            return
        if self.failure or "torch.optim.optimizer" not in sys.modules:
            return
        try:
            self.hook(name)
        except Exception as error:
            self.failure = explain(name, error)
        if name == "torch" or self.failure:
            self.has_torch = True
            self.begin()
        while self.put_off:
            self.on_import(self.put_off.pop())

    def hook(self, name: str) -> None:
        torch, module = sys.modules["torch"], sys.modules[name]
        if name == "torch":
            if not self.has_torch:
                time_waits(torch, before_backward=count_steps(torch))
        elif name == FUNCOL:
            time_tensor_waits(torch, module)
        elif name != DYNAMO:
            time_files(torch, module)
        # Or it would compile a hook that is called between two graphs.
        for code in own_code() if DYNAMO in sys.modules and DYNAMO not in self.put_off else ():
            if skip_code := getattr(sys.modules[DYNAMO], "skip_code", None):
                skip_code(code)

    def begin(self) -> None:
        if not (self.path and self.has_torch):
            return
        if not self.failure and not page.is_shared:
            try:
                page.share(self.path, mmap)
                atexit.register(page.end)
            except (OSError, ValueError) as error:
                self.failure = f"this Python cannot reach its agent's memory ({error})"
        if self.failure:
            page.withdraw()
            self.path = ""
            # Horovod 0.28 builds against no PyTorch after 2.0, so its users have no remedy.
            if not (has_old_torch() and "HOROVOD_RANK" in os.environ):
                os.write(2, f"[muster: steps are not counted, because {self.failure}]\n".encode())


hooks = Hooks()
