"""Becomes an early interpreter: the Python of the plan, started as it was, with the hook.

The agent runs this as a script. An early interpreter calls it again in order to start afresh.
"""

from __future__ import annotations

import os
import sys

from muster_plan import FOLDER, GUESS, JOB, Setup, apply_changes
from muster_start import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from muster_plan import Plan, Start, Variables

signal: Any = __import__("_signal")
time: Any = __import__("time")

# So that /proc/self/environ can come to show the rank's variables.
ROOM_BYTES = 4096


def await_plan(setup: Setup) -> Plan:
    while not (plan := setup.read_plan()):
        time.sleep(0.01)
    return plan


def read_guess(setup: Setup) -> tuple[bytes, Variables]:
    """Its serial, and the variables that the agent expects to give the rank."""
    guess = setup.variables(GUESS)
    return guess.pop(b"serial", b""), guess


def replace_streams(kinds: list[str]) -> None:
    """Python notes as it starts what kind each is. The rank's own come later."""
    for fd, kind in enumerate(kinds):
        if kind == "pipe":
            os.dup2(os.open(f"/proc/self/fd/{os.pipe()[0]}", os.O_RDWR), fd)
        elif kind == "file" or fd > 0:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)


def take_settings(settings: dict[str, Any], setup: Setup) -> None:
    """One that cannot be had shows when the rank's Python is compared with this one."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        is_ignored = settings["ignored"] >> (number - 1) & 1
        signal.signal(number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    niceness = os.getpriority(os.PRIO_PROCESS, setup.agent) + settings["nice"]
    calls: list[Any] = [
        (os.umask, int(settings["umask"] or "22", 8)),
        (os.setpriority, os.PRIO_PROCESS, 0, niceness),
        (os.sched_setaffinity, 0, settings["affinity"] or setup.cpus(GUESS)),
        *((resource.setrlimit, getattr(resource, n), v) for n, v in settings["limits"].items()),
    ]
    for function, *arguments in calls:
        try:
            function(*arguments)
        except (OSError, ValueError):
            continue


def expected_variables(setup: Setup, start: Start) -> Variables:
    variables = {**setup.variables(JOB), **read_guess(setup)[1]}
    apply_changes(setup.with_secrets(start["changes"]), variables)
    return variables


def launch(setup: Setup) -> NoReturn:
    start = await_plan(setup)["start"]
    if start["settings"]["version"] != sys.version:
        os.write(Setup.AGENT_FD, b"unfit its Python is not the version that the job's others have")
        os._exit(0)
    variables = expected_variables(setup, start)
    rest = variables.get(b"PYTHONPATH")
    variables[b"PYTHONPATH"] = os.fsencode(FOLDER) + {None: b"/", b"": b"//"}.get(
        rest, b":%s" % (rest or b"")
    )
    variables[b"MUSTER_WARM"] = os.fsencode(setup.text)
    variables[b"MUSTER_WARM_ROOM"] = b"." * ROOM_BYTES
    os.stat(FOLDER + "/sitecustomize.py")  # Without it, that Python would run the script.
    os.chdir(start["folder"])
    replace_streams(start["streams"])
    os.closerange(Setup.LISTENER_FD + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    take_settings(start["settings"], setup)
    for fd in Setup.KEEPER_FD, Setup.AGENT_FD, Setup.LISTENER_FD:
        os.set_inheritable(fd, True)
    os.execve(start["executable"], start["argv"], variables)


if __name__ == "__main__":
    try:
        launch(Setup(sys.argv[1]))
    except OSError as error:
        os.write(Setup.AGENT_FD, f"failed {error}".encode(errors="replace"))
