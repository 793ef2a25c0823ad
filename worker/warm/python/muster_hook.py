"""Hides muster from a Python that is starting up, and gives that Python its part.

A rank's Python hands over to an early interpreter, or else records its imports. An early
interpreter comes out of here only as a rank. Either way Python itself then runs the script, so
arguments, `__main__`, tracebacks and the exit are its own work.
"""

from __future__ import annotations

import os
import site
import sys

import muster_stack
from muster_ending import watch_ending
from muster_modules import import_named
from muster_plan import FOLDER, Setup
from muster_record import Recorder
from muster_start import describe_start, without_hook


def hide_folder() -> None:
    environment = without_hook(dict(os.environb))
    entries = environment.get(b"PYTHONPATH", b"").split(b":")
    # After a wrapper's PYTHONPATH=$PYTHONPATH:src, an empty entry stands for the working folder.
    if len(entries) > 1 and b"" in entries and os.getcwd() not in sys.path:
        sys.path[sys.path.index(FOLDER)] = os.getcwd()
    else:
        sys.path.remove(FOLDER)
    sys.path_importer_cache.pop(FOLDER, None)
    for name in os.environb.keys() - environment.keys():
        del os.environb[name]
    if b"PYTHONPATH" in environment:
        os.environb[b"PYTHONPATH"] = environment[b"PYTHONPATH"]


def hide(known: set[str], path: list[str]) -> None:
    sys.path[:], sys.dont_write_bytecode = path, bool(sys.flags.dont_write_bytecode)
    hide_folder()
    for name in sys.modules.keys() - known | {"sitecustomize"}:
        del sys.modules[name]


def run_early(setup: Setup, known: set[str], path: list[str]) -> Setup:
    """Returns what the agent has told the rank that it has become."""
    try:
        from muster_early import EarlyInterpreter

        hide(known | {"warnings", "_py_warnings"}, path)
        early = EarlyInterpreter(setup)
        early.wait_to_be_a_rank()
        return Setup(early.rank_setup)
    except BaseException as error:
        # Otherwise Python would go on to run the script, in a process that is no rank.
        from_here = f"failed {type(error).__name__}: {error}"
        try:
            os.write(setup.AGENT_FD, from_here.encode(errors="replace"))
        finally:
            os._exit(1)


def run_rank(setup: Setup, known: set[str], path: list[str]) -> None:
    if setup.listener:
        from muster_handover import hand_over
    hide(known, path)
    try:
        recorder = Recorder(setup, describe_start(setup))
        if setup.listener:
            hand_over(setup, recorder.start)
    except (OSError, ValueError):  # As in a container, or under another account.
        site.execsitecustomize()
    else:
        site.execsitecustomize()
        recorder.mark()
        recorder.install()


def run(known: set[str], path: list[str]) -> None:
    """`known` are the modules that Python had loaded by itself, and `path` was sys.path."""
    text = os.environ.get("MUSTER_WARM")
    setup = Setup(text) if text else None
    if setup and setup.page:
        from muster_launchers import refuse_launcher
        from muster_progress import hooks

        hooks.install()
        if not setup.is_early:
            watch_ending(setup.page)  # Also in a Python that becomes a proxy.
    if not setup or not setup.has_plan:
        hide(known, path)
        site.execsitecustomize()
    elif setup.is_early:
        setup = run_early(setup, known, path)
        if setup.page:
            watch_ending(setup.page)
    else:
        run_rank(setup, known, path)
    if setup and setup.page:
        refuse_launcher()
        hooks.attach(setup.page)
        muster_stack.install()
    if setup:
        import_named(setup.named)
