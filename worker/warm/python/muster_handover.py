"""A rank's Python offers its place to the early interpreter, before the script's first line."""

from __future__ import annotations

import marshal
import os
import sys

from muster_plan import read_file
from muster_start import kernel_says, open_descriptors, overwrite_own, resource, traits, write_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn, TypedDict

    from muster_plan import Setup, Start, Variables

    class Offer(TypedDict):
        start: Start
        traits: dict[str, Any]
        variables: Variables
        setup: str
        pid: int  # Under gVisor the socket does not tell.
        descriptors: list[int]
        kernel: dict[str, bytes]  # Files in /proc/self.


signal: Any = __import__("_signal")
socket: Any = __import__("_socket")

# It answers between imports, and this Python would have had to do the same import.
ANSWER_SECONDS = 30
MESSAGE_BYTES = 1 << 20
DESCRIPTORS_MAX = 64
PROXY_NAME = b"python-proxy"  # As in family.c.


def pack(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(4, sys.byteorder) for number in numbers)


def unpack(data: bytes) -> list[int]:
    return list(memoryview(data).cast("i"))


def send(connection: Any, data: bytes, descriptors: list[int]) -> None:
    connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, pack(*descriptors))])


def receive(connection: Any) -> tuple[bytes, list[int]]:
    room = socket.CMSG_SPACE(4 * DESCRIPTORS_MAX)
    data, extras, _, _ = connection.recvmsg(MESSAGE_BYTES, room, socket.MSG_CMSG_CLOEXEC)
    return data, unpack(extras[0][2]) if extras else []


def check_peer(connection: Any) -> None:
    """Any account can reach an abstract socket. A listener counts as the agent's."""
    _, uid, _ = unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    if uid not in (os.geteuid(), 0):
        raise PermissionError("another account has connected")


def end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status) if os.WIFEXITED(status) else 1)


def be_proxy(rank: int, keeper_fd: int) -> NoReturn:
    """The wrapper goes on signalling this process and waiting for it, and means the rank."""

    def pass_on(number: int, frame: object) -> None:
        try:
            os.kill(rank, number)
        except ProcessLookupError:
            return

    status = signal.SIGKILL
    try:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
            signal.signal(number, pass_on)
        write_own("comm", PROXY_NAME)
        overwrite_own("cmdline", PROXY_NAME)
        status = unpack(os.read(keeper_fd, 8))[1]
    finally:
        end_as(status)


def hand_over(setup: Setup, start: Start) -> None:
    """Returns only if this Python is to run the script itself."""
    descriptors = sorted(open_descriptors())
    kernel = {name: kernel_says(name) for name in ("comm", "oom_score_adj")}
    offer: Any = {
        "start": start,
        "traits": traits(),
        "variables": dict(os.environb),
        "setup": setup.text,
        "pid": os.getpid(),
        "descriptors": descriptors,
        "kernel": {**kernel, "environ": read_file("/proc/self/environ")},
    }
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect("\0" + setup.listener)
        check_peer(connection)
        send(connection, marshal.dumps(offer), descriptors)
        if not connection.recv(1):
            return
        # After this word there is no time-out, so that the script cannot come to run twice.
        connection.settimeout(None)
        connection.send(b"g")
        rank, keeper_fds = receive(connection)  # Or the keeper ends this process meanwhile.
    except OSError:
        return
    finally:
        connection.close()
    if keeper_fds:
        be_proxy(unpack(rank)[0], keeper_fds[0])
