"""Prints all that a rank can see of how it was started, and ends as its first argument says."""

import atexit
import faulthandler
import gc
import json
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path

was_preloaded = "heavy" in sys.modules
heavy = __import__("heavy")

# They name the job or the run, and differ between two cold runs as well.
UNIQUE = "MASTER_PORT MUSTER_SOCKET MUSTER_NOTICE_FILE TORCHELASTIC_ERROR_FILE TORCHELASTIC_RUN_ID"


def child_view(_):
    return __name__, sys.argv, sys.path, os.environ.get("PYTHONPATH"), heavy.THREADS


def children():
    views = []
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as workers:
            views += workers.map(child_view, [0])
            workers.close()
            workers.join()
    return views


def parent_title():
    """A keeper renames itself just after its child has been made."""
    for _ in range(1000):
        title = Path(f"/proc/{os.getppid()}/cmdline").read_text().rstrip("\0")
        if title == "rank-keeper":
            break
        time.sleep(0.01)
    return title


def descriptors():
    links = {fd: Path("/proc/self/fd", fd) for fd in os.listdir("/proc/self/fd")}
    return {fd: os.readlink(link).partition(":")[0] for fd, link in links.items() if link.exists()}


def describe(stream):
    return stream.name, stream.encoding, stream.errors, stream.write_through, stream.seekable()


def view():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "argv": [sys.argv, getattr(sys, "orig_argv", None), Path("/proc/self/cmdline").read_text()],
        "interpreter": [sys.executable, sys.prefix, str(sys.flags), sys.warnoptions, sys._xoptions],
        "warnings": str(warnings.filters),
        "path": [sys.path, os.getcwd(), str([type(finder) for finder in sys.meta_path])],
        "main": [__name__, __package__, __file__, __spec__ and __spec__.name, sorted(globals())],
        "stack": [frame.name for frame in traceback.extract_stack()],
        "site": getattr(sys.modules.get("sitecustomize"), "__file__", None),
        "ours": [name for name in sys.modules if "muster" in name],
        "environ": {name: name in UNIQUE.split() or value for name, value in os.environ.items()},
        "environ type": type(os.environ).__name__,
        "status": [status[key] for key in ("Name", "Umask", "SigBlk", "SigIgn", "SigCgt")],
        "handlers": [str(signal.getsignal(signo)) for signo in (signal.SIGINT, signal.SIGTERM)],
        "family": [os.getpgrp() == os.getpid(), os.getsid(0) == os.getppid()],
        "parent": parent_title(),
        "limits": resource.getrlimit(resource.RLIMIT_NOFILE),
        "descriptors": sorted(descriptors().values()),
        "streams": [sys.stdin.read(), *map(describe, (sys.stdin, sys.stdout, sys.stderr))],
        "threads": [threading.main_thread().native_id == os.getpid(), threading.active_count()],
        "runtime": [gc.isenabled(), gc.get_freeze_count(), faulthandler.is_enabled()],
        "heavy": [heavy.THREADS, heavy.DATA.readline()],
        "children": children() if sys.argv[1] == "return" else None,
    }


def main():
    sys.stdout.flush()
    heavy.STDERR.write("through a copy of stderr\n")
    Path(f"view.{os.environ['RANK']}").write_text(json.dumps([was_preloaded, view()]))
    atexit.register(print, "the script's atexit")
    if sys.argv[1] == "raise":
        raise ValueError("on purpose")
    if sys.argv[1] == "interrupt":
        os.kill(os.getpid(), signal.SIGINT)
    if sys.argv[1] == "exit":
        sys.exit(7)
    threading.Timer(0.05, print, ["a thread that outlives the script"]).start()


if __name__ == "__main__":
    main()
