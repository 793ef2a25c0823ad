"""Runs a command for a limited time, and leaves none of its processes behind."""

import contextlib
import ctypes
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
# A process that is stuck in the driver outlives SIGKILL.
KILL_SECONDS = 3


def children():
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def kill_descendants():
    """Only children are signalled, whose pids cannot be reused. Theirs then become ours."""
    end = time.monotonic() + KILL_SECONDS
    while (left := children()) and time.monotonic() < end:
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)
    if left:
        print(f"these processes outlived SIGKILL: {left}", flush=True)


def run(argv, seconds, **options):
    """Returns the exit status, or None if the time ran out, and all the output."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        status = None
        try:
            process = subprocess.Popen(argv, start_new_session=True, **streams, **options)
            end = time.monotonic() + seconds
            while status is None and time.monotonic() < end:
                # Orphans too: one that nobody reaps would look alive to a check.
                pid, word = os.waitpid(-1, os.WNOHANG)
                if pid == process.pid:
                    status = os.waitstatus_to_exitcode(word)
                elif pid == 0:
                    time.sleep(0.02)
        finally:
            kill_descendants()
        output.seek(0)
        return status, output.read()
