"""Run at the end of a script, in its globals: notes all that it can see, and fails once."""

import builtins as _builtins
import os as _os
import sys as _sys

for _name in "json", "resource", "signal", "subprocess", "threading":
    __import__(_name)
_modules = sorted(_sys.modules)
_descriptors = sorted(_os.listdir("/proc/self/fd"))
_names = sorted(name for name in globals() if not name.startswith("_") or name.endswith("__"))
_variables = list(_os.environ.items())
_filters = repr(getattr(_sys.modules.get("warnings"), "filters", None))


def _look():
    import json
    import resource
    import signal
    import subprocess
    import threading
    import time

    def kernel(name):
        with open(f"/proc/self/{name}") as file:
            return file.read()

    # These differ from job to job.
    own = ("MASTER_PORT", "MUSTER_JOB", "MUSTER_NOTICE_FILE", "MUSTER_SOCKET", "TORCHELASTIC_")

    def plain(pairs):
        return [(name, name.startswith(own) or value) for name, value in pairs]

    def parsed(text):
        return sorted(entry.partition("=")[::2] for entry in text.split("\0") if entry)

    child = subprocess.run(["env", "-0"], stdout=subprocess.PIPE, text=True).stdout
    streams = _sys.stdin, _sys.stdout, _sys.stderr
    lines = ("Umask", "SigBlk", "SigCgt", "Cpus_allowed_list", "Threads", "Uid")
    view = {
        "seen": repr(globals().get("seen")),
        "modules": _modules,
        "descriptors": _descriptors,
        "globals": _names,
        "variables": sorted(plain(_variables)),
        "a child's variables": plain(parsed(child)),
        "its own port": dict(parsed(child)).get("MASTER_PORT") == _os.environ.get("MASTER_PORT"),
        "the kernel's rank": dict(parsed(kernel("environ")))["TORCHELASTIC_RESTART_COUNT"],
        "warning filters": _filters,
        "arguments": [
            _sys.argv,
            getattr(_sys, "orig_argv", None),
            kernel("cmdline"),
            kernel("comm"),
        ],
        "interpreter": [_sys.executable, _sys.prefix, repr(_sys.flags), _sys.warnoptions],
        "path": _sys.path,
        "finders": [getattr(each, "__name__", type(each).__name__) for each in _sys.meta_path],
        "import": repr(_builtins.__import__),
        "main": [globals().get("__file__"), __package__, getattr(__spec__, "name", None)],
        "folder": _os.getcwd(),
        "streams": [(s.isatty(), s.seekable(), s.encoding, s.line_buffering) for s in streams],
        "status": [line for line in kernel("status").splitlines() if line.startswith(lines)],
        "limits": [resource.getrlimit(number) for number in range(16)],
        "priority": [_os.nice(0), kernel("oom_score_adj")],
        "handlers": [getattr(h, "__name__", h) for h in map(signal.getsignal, range(1, 32))],
        # Without the two that the C library keeps to itself.
        "ignored": int(kernel("status").partition("SigIgn:")[2].split()[0], 16) & ~(3 << 31),
        "threads": [thread.name for thread in threading.enumerate()],
        "main thread": threading.main_thread().native_id == _os.getpid(),
        "tracing": [_sys.gettrace(), _sys.getprofile(), _sys.getrecursionlimit()],
    }
    generation, folder = _os.environ["MUSTER_GENERATION"], _os.environ["VIEWS"]
    imported_at = getattr(_sys.modules.get("heavy"), "imported_at", None)
    with open(f"{folder}/next", "w") as file:
        json.dump([view, imported_at], file)
    _os.rename(f"{folder}/next", f"{folder}/{generation}")
    while generation == "0" and not _os.path.exists(f"{folder}/go"):
        time.sleep(0.05)
    _sys.exit(generation == "0")


_look()
