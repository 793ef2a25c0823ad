"""Describes how this Python was started, so that another can be started alike and compared."""

from __future__ import annotations

import os
import sys

from muster_plan import FOLDER, JOB, LATE, changes_between, parse_variables, read_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from muster_plan import Setup, Start, Variables

resource: Any = __import__("resource")

HOOK_VARIABLES = (b"MUSTER_WARM", b"MUSTER_WARM_JOINS", b"MUSTER_WARM_ROOM")
# The others depend on the host, so a plan from elsewhere would get them wrong.
LIMITS = ("RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_STACK", "RLIMIT_CORE")
STATUS_LINES = (
    *("Umask", "Uid", "Gid", "Groups", "SigBlk", "CapEff", "NoNewPrivs", "Seccomp"),
    *("Cpus_allowed_list", "Mems_allowed_list"),
)


def without_hook(variables: Variables) -> Variables:
    """What they would be, had the agent added nothing."""
    plain = {name: value for name, value in variables.items() if name not in HOOK_VARIABLES}
    folder = os.fsencode(FOLDER)
    entries = plain.get(b"PYTHONPATH", b"").split(b":")
    # One slash after the folder stands for no value, and two for an empty one.
    blanks = () if b"MUSTER_WARM_JOINS" in variables else (folder + b"/", folder + b"//")
    rest = [b"" if entry in blanks else entry for entry in entries]
    rest = [entry for entry in rest if entry.rstrip(b"/") != folder]
    if entries == [folder + b"/"]:
        del plain[b"PYTHONPATH"]
    elif b"PYTHONPATH" in plain:
        plain[b"PYTHONPATH"] = b":".join(rest)
    return plain


def first_variables() -> Variables:
    """From the kernel, since Python may have added to its own."""
    return parse_variables(read_file("/proc/self/environ"))


def status() -> dict[str, str]:
    lines = read_file("/proc/self/status").decode(errors="replace").splitlines()
    pairs = (line.partition(":") for line in lines)
    return {name: value.strip() for name, _, value in pairs}


def ignored_signals(own: dict[str, str]) -> int:
    """Without the two that the C library keeps to itself, and that posix_spawn leaves ignored."""
    return int(own.get("SigIgn", "0"), 16) & ~(0b11 << 31)


def stream_kind(stream: Any) -> str:
    """As much as Python has noted of it."""
    if stream is None:
        return "closed"
    return "terminal" if stream.isatty() else "file" if stream.seekable() else "pipe"


def describe_start(setup: Setup) -> Start:
    if kernel_says("ns/mnt") != kernel_says("ns/mnt", str(setup.agent)):
        raise FileNotFoundError("an early interpreter would see other files")
    given = without_hook({**setup.variables(JOB), **setup.variables(LATE)})
    affinity, own = os.sched_getaffinity(0), status()
    streams = [stream_kind(stream) for stream in (sys.stdin, sys.stdout, sys.stderr)]
    return {
        "executable": sys.executable,
        "argv": read_file("/proc/self/cmdline").split(b"\0")[:-1],
        "folder": os.getcwd(),
        "changes": setup.withhold(changes_between(given, without_hook(first_variables()))),
        "streams": streams,
        "settings": {
            "version": sys.version,
            "streams are one": os.path.sameopenfile(1, 2),
            "umask": own.get("Umask"),
            "ignored": ignored_signals(own),
            "nice": os.nice(0) - os.getpriority(os.PRIO_PROCESS, setup.agent),
            "affinity": None if affinity == setup.cpus(LATE) else affinity,
            "limits": {name: resource.getrlimit(getattr(resource, name)) for name in LIMITS},
        },
    }


def kernel_says(name: str, pid: str = "self") -> bytes:
    """Nothing where it has no such file, as under gVisor."""
    try:
        if name.startswith("ns/") or name in ("root", "exe"):
            return os.fsencode(os.readlink(f"/proc/{pid}/{name}"))
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.readline().split()[1] if name == "numa_maps" else file.read()
    except OSError:
        return b""


def traits() -> dict[str, Any]:
    """All else that a process inherits and a script could depend on, by a name for messages."""
    own = status()
    namespaces = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")
    return {
        "interpreter": (sys.executable, kernel_says("exe"), sys.version, tuple(sys.flags)),
        "module search path": sys.path[:],
        "working folder": os.stat(".")[1:3],
        "standard streams": [stream_kind(stream) for stream in (sys.stdin, sys.stdout, sys.stderr)],
        "set of ignored signals": ignored_signals(own),
        "limits": kernel_says("limits"),
        "control group": kernel_says("cgroup"),
        "namespaces": [kernel_says("root"), *(kernel_says(f"ns/{kind}") for kind in namespaces)],
        "memory policy": kernel_says("numa_maps"),
        "priority": (os.nice(0), os.sched_getscheduler(0)),
        "tracer": (own.get("TracerPid"), sys.gettrace() is None, sys.getprofile() is None),
        **{f"{name} in /proc/self/status": own.get(name) for name in STATUS_LINES},
    }


def open_descriptors() -> dict[int, os.stat_result]:
    found = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            found[fd] = os.fstat(fd)
        except OSError:
            continue  # The listing's own.
    return found


def overwrite_own(name: str, data: bytes) -> None:
    """Makes /proc/self/cmdline or environ show `data`, as far as there is room."""
    try:
        fields = read_file("/proc/self/stat").rpartition(b")")[2].split()
        begin, end = map(int, fields[45:47] if name == "cmdline" else fields[47:49])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data[: end - begin - 1].ljust(end - begin, b"\0"), begin)
    except (OSError, ValueError):
        return  # Not every kernel allows it, and only tools look there.


def write_own(name: str, data: bytes) -> None:
    try:
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(data)
    except OSError:
        return
