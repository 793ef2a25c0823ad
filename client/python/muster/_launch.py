"""Runs a Python function as a job, through `muster run`."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Callable, TypeVar

from muster._call import MODULES, WORKING_DIR, decode_result, encode_call
from muster._library import own_prefix
from muster._modules import gather

T = TypeVar("T")
Event = dict[str, Any]
Callback = Callable[[Event], object]

PR_SET_PDEATHSIG = 1
# The folder is a last resort, for a caller that found this package through sys.path.
_BOOTSTRAP = "import sys; sys.path.append(sys.argv.pop()); from muster._call import main; main()"


class JobError(RuntimeError):
    """A job failed, was cancelled, or could not be submitted.

    `failure` is its root cause, as `last_failure` in `muster status --json`, or None.
    """

    def __init__(
        self, message: str, exit_code: int = 1, failure: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.failure = failure


def _program() -> str:
    # A virtual environment that was never activated is not on PATH.
    own = shutil.which(str(own_prefix() / "bin/muster"))
    if program := os.environ.get("MUSTER_BIN") or own or shutil.which("muster"):
        return program
    raise FileNotFoundError("muster is not on PATH; install it, or set MUSTER_BIN to it")


def _cancel_when_orphaned() -> Callable[[], object]:
    """For the child to call. It takes no lock, so it is safe after a fork."""
    return functools.partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGINT))


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={item}" for key, item in value.items())
        elif isinstance(value, (list, tuple)):
            yield from (f"{flag}={item}" for item in value)
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def _follow(events: IO[bytes], callbacks: Sequence[Callback]) -> Event | None:
    """Returns how the job ended."""
    for line in events:
        event: Event = json.loads(line)
        if event["kind"] == "end":
            return event
        for callback in callbacks:
            callback(event)
    return None


def _results(end: Event | None, status: int) -> list[Any]:
    if end is None:
        raise JobError(f"`muster run` ended with status {status}; its stderr says why", status)
    if end["state"] == "succeeded":
        return [decode_result(result) for result in end["results"]]
    failure = end["last_failure"]
    message = f"job {end['id']} {end['state']}: {end['detail']}"
    if failure and failure["message"] and failure["message"] not in message:
        message += f"\n{failure['message']}"
    raise JobError(message, status, failure)


def run(
    fn: Callable[..., T],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    *,
    min: int | None = None,
    max: int | str | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    python: str = sys.executable,
    **flags: object,
) -> list[T]:
    """Calls fn(*args, **kwargs) in every rank of a new job, and returns the values by rank.

    Each callback gets each event, as `muster events --json` prints it. Other keywords are flags of
    `muster run`: coordinator="head", max_failures=0, env={"A": "1"}. Raises JobError unless the
    job succeeds. An interrupt, or an exception in a callback, cancels the job. The caller's own
    modules are shipped with it, unless it has working_dir= or ship=False.
    """
    if not callable(fn):
        raise TypeError(f"muster.run needs a function, not {type(fn).__name__}")
    listeners = [callbacks] if callable(callbacks) else list(callbacks)
    call = encode_call(fn, tuple(args), kwargs or {})
    with tempfile.TemporaryDirectory(prefix="muster-modules-") as modules:
        if flags.get("working_dir"):
            call[WORKING_DIR] = os.path.realpath(str(flags["working_dir"]))
        elif flags.get("ship", True) is True:
            flags["ship"] = gather(Path(modules)) and modules
            # Ranks on this machine can read that folder itself.
            if not (flags.get("coordinator") or os.environ.get("MUSTER_COORDINATOR")):
                flags["ship"], call[MODULES] = False, modules
        return _run_job(call, python, {"min": min, "max": max, **flags}, listeners)


def _run_job(
    call: Mapping[str, str], python: str, flags: Mapping[str, object], listeners: Sequence[Callback]
) -> list[Any]:
    argv = [_program(), "run", *_flags(flags)]
    argv += [f"--env={name}" for name in call]
    command = [python, "-c", _BOOTSTRAP, str(Path(__file__).parents[1])]
    reader, writer = os.pipe()
    with open(reader, "rb") as events:
        with open(writer, "wb"):
            # In a session of its own, so that Ctrl-C reaches it once: twice would kill the job.
            process = subprocess.Popen(
                [*argv, f"--events-to=/dev/fd/{writer}", "--", *command],
                env={**os.environ, **call},
                stdin=subprocess.DEVNULL,
                pass_fds=[writer],
                start_new_session=True,
                preexec_fn=_cancel_when_orphaned(),  # noqa: PLW1509
            )
        try:
            end = _follow(events, listeners)
        except BaseException:
            _cancel(process, events)
            raise
    return _results(end, process.wait())


def _cancel(process: subprocess.Popen[bytes], events: IO[bytes]) -> None:
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        try:
            _follow(events, ())
            process.wait()
        except KeyboardInterrupt:
            continue
