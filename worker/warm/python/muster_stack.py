"""Lets the agent read this process's stacks; worker/stacks/reader.c is the other end.

A signal would cut short a sleep or a poll in C, so signals go only to a thread of our own. On the
first it takes the GIL, so that no stack changes while it is read. If some call keeps the GIL, no
stack can change either, and a second signal has the fault handler read them without it.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import os

ASK = 62
# It does nothing where the handler is gone, and no script takes it for a notice, as some do SIGURG.
FORCE = _signal.SIGWINCH


def serve(pipe: int) -> None:
    try:
        # The agent finds the thread by its name, and by that the pipe.
        name = os.open("/proc/thread-self/comm", os.O_WRONLY)
        try:
            os.write(name, b"muster:%x" % os.fstat(pipe).st_ino)
        finally:
            os.close(name)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [FORCE])
        while _signal.sigwait([ASK]):
            faulthandler.dump_traceback(pipe, all_threads=True)
    except OSError:
        pass  # The agent then says that this rank does not show its stack.


def install() -> None:
    # The thread inherits the mask, and must take none of the script's signals.
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        unused, pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.close(unused)
        faulthandler.register(FORCE, pipe, all_threads=True)
        _thread.start_new_thread(serve, (pipe,))
    except (OSError, RuntimeError):
        pass  # As above.
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
