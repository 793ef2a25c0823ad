"""Does a job's imports, and then answers each request of the agent with a keeper and a held rank.

preloader.c is the other end of the line. The keeper and the rank speak as those of keeper.c do.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import socket
import struct
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import muster_rank
from muster_hazards import hazard
from muster_imports import ImportFailed, Imports, libc, preload

# As in keeper.h.
LINE_FD = 4
KEEPER_FORKED, KEEPER_HELD = 1, 2
KEEPER_TITLE = "rank-keeper"
PACKET_MAX_BYTES = 65536

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 15, 36
REASON_MAX_CHARACTERS = 500


class Request(NamedTuple):
    """Descriptors: a keeper's, and the program that it is to run."""

    stdin: int
    stdout: int
    stderr: int
    gate: int
    control: int
    presence: int
    lock: int
    lease: int
    program: int


def say(fd: int, word: int, value: int) -> None:
    os.write(fd, struct.pack("ii", word, value))


def close_all(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)


def read_strings(fd: int) -> list[str]:
    packet = os.read(fd, PACKET_MAX_BYTES)
    if not packet:
        os._exit(127)
    return [os.fsdecode(string) for string in packet.split(b"\0") if string]


def parse_variables(entries: Iterable[str]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in entries)


def rename(title: bytes) -> bytes:
    with open("/proc/self/comm", "rb") as comm:
        former = comm.read().removesuffix(b"\n")
    libc.prctl(PR_SET_NAME, title)
    return former


def fork_keeper(request: Request, keeper_env: dict[str, str]) -> None:
    """Runs in a fork of the server, whose exit leaves the keeper to the agent. The rank returns."""
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    if keeper := os.fork():
        say(request.control, KEEPER_FORKED, keeper)  # Before the agent can meet it as a stranger.
        os._exit(0)
    keeper = os.getpid()
    os.setsid()
    libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    say(request.control, KEEPER_FORKED, keeper)  # Before there is a rank.
    if rank := os.fork():
        become_keeper(request, rank, keeper_env)
    libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != keeper:
        os._exit(127)
    os.setpgid(0, 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def become_keeper(request: Request, rank: int, env: dict[str, str]) -> NoReturn:
    kept = request[:-1]
    for fd in kept:
        os.set_inheritable(fd, True)
    os.execve(request.program, [KEEPER_TITLE, str(rank), *map(str, kept)], env)


def await_request(line: socket.socket, keeper_env: dict[str, str]) -> Request:
    """Returns only in a rank."""
    while True:
        word, fds, _, _ = socket.recv_fds(line, 1, len(Request._fields))
        if not word:
            os._exit(0)
        request = Request(*fds)
        pid = os.fork()
        if pid == 0:
            line.close()
            fork_keeper(request, keeper_env)
            return request
        close_all(request)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
        line.send(b"forked")


def refuse(line: socket.socket, reason: str) -> NoReturn:
    line.send(reason[:REASON_MAX_CHARACTERS].encode(errors="replace"))
    os._exit(0)


def import_safely(line: socket.socket, modules: list[str]) -> Imports:
    try:
        imports = preload(modules)
    except ImportFailed as failure:
        refuse(line, str(failure))
    if found := hazard():
        refuse(line, f"the imports {found}, which makes forking unsafe; preload fewer modules")
    gc.collect()  # Or each rank would soon do it, and copy every page on the way.
    return imports


def serve() -> None:
    """Returns only in a rank, once it has been released."""
    del os.environ["PYTHONPATH"]
    if "MUSTER_PYTHONPATH" in os.environ:
        os.environ["PYTHONPATH"] = os.environ.pop("MUSTER_PYTHONPATH")
    cold_start = muster_rank.ColdStart()
    line = socket.socket(fileno=LINE_FD)
    line.set_inheritable(False)
    modules, *keeper_variables = read_strings(LINE_FD)
    imports = import_safely(line, modules.split(","))
    title = rename(b"rank-preloader")
    line.send(b"ready")

    request = await_request(line, parse_variables(keeper_variables))
    os.dup2(request.stdout, 1)
    os.dup2(request.stderr, 2)
    close_all(fd for fd in request if fd != request.gate)
    muster_rank.prepare(imports)
    rename(b"rank-held")
    say(request.gate, KEEPER_HELD, os.getpid())
    variables = parse_variables(read_strings(request.gate))
    rename(title)
    os.close(request.gate)
    muster_rank.become_rank(imports, variables, cold_start)
