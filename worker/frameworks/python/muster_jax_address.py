"""Rank 0 picks a port for JAX's coordinator, and tells the others through the generation's store.

A JAX program need not have PyTorch, so this speaks the few requests of store/c10d.h itself.
"""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from socket import socket

VALIDATE, SET, GET, ADD, WAIT = b"\0", b"\1", b"\3", b"\4", b"\6"
MAGIC = 0x3C85F7CE
PORT_DIGITS = 5
POLLS, POLL_SECONDS = 100, 0.01


def number(value: int, size: int = 8) -> bytes:
    return value.to_bytes(size, "little")


def string(value: bytes) -> bytes:
    return number(len(value)) + value


def ask(store: socket, request: bytes, size: int) -> bytes:
    store.sendall(request)
    reply = b""
    while len(reply) < size:
        if not (more := store.recv(size - len(reply))):
            raise ConnectionResetError("it has closed the connection")
        reply += more
    return reply


def exchange_port(store: socket, rank: int, own: int) -> int:
    # A command may run several programs in turn, and each has a coordinator of its own.
    count = ADD + string(b"muster/jax/calls/%d" % rank) + number(1)
    key = string(b"muster/jax/port/" + ask(store, VALIDATE + number(MAGIC, 4) + count, 8))
    if rank == 0:
        store.sendall(SET + key + string(b"%0*d" % (PORT_DIGITS, own)))
    ask(store, WAIT + number(1) + key, 1)
    return int(ask(store, GET + key, 8 + PORT_DIGITS)[8:])


def await_listener(host: str, port: int, seconds: float) -> None:
    """A client of JAX's that comes too early tries again only after a second."""
    import socket

    for _ in range(POLLS):
        try:
            socket.create_connection((host, port), seconds).close()
            return
        except ConnectionRefusedError:
            time.sleep(POLL_SECONDS)


def meet(port: int, seconds: float) -> tuple[str, socket | None]:
    """The coordinator's address, and in rank 0 a socket that keeps others from its port.

    `port` is the one that the user wants, or 0.
    """
    import socket

    host, rank = os.environ["MASTER_ADDR"], int(os.environ["RANK"])
    reservation = None
    try:
        with socket.create_connection((host, int(os.environ["MASTER_PORT"])), seconds) as store:
            host = store.getpeername()[0]
            if rank == 0 and not port:
                reservation = socket.socket(store.family)
                reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                reservation.bind((host, 0))
                port = reservation.getsockname()[1]
            port = exchange_port(store, rank, port)
        if rank > 0:
            await_listener(host, port, seconds)
    except OSError as error:
        raise RuntimeError(
            f"cannot reach JAX's coordinator by way of rank 0's host {host} ({error}); every "
            "rank must call jax.distributed.initialize(), and reach that host on any port"
        ) from None
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}", reservation
