"""A `muster store` process, and a client that speaks its protocol byte by byte."""

import contextlib
import os
import re
import resource
import socket
import struct
import subprocess
from enum import IntEnum
from pathlib import Path

import psutil

MUSTER = os.environ.get("MUSTER_BIN", str(Path(__file__).parents[3] / "build/cli/muster"))
PATIENCE = 60
VALIDATE = bytes.fromhex("00cef7853c")
READY, CANCELLED = b"\0", b"\1"

Op = IntEnum(
    "Op",
    "SET COMPARE_SET GET ADD CHECK WAIT COUNT_KEYS DELETE APPEND MULTI_GET MULTI_SET CANCEL_WAIT"
    " PING QUEUE_PUSH QUEUE_POP QUEUE_LEN LIST_KEYS BARRIER",
)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def encode(field):
    if isinstance(field, int):
        return struct.pack("<q", field)
    if isinstance(field, list):
        return encode(len(field)) + b"".join(map(encode, field))
    return encode(len(field)) + field


def request(op, *fields):
    return bytes([op]) + b"".join(map(encode, fields))


class Client:
    def __init__(self, connection):
        self.socket = connection

    def send(self, op, *fields):
        self.socket.sendall(request(op, *fields))

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            chunk = self.socket.recv(min(size - len(data), 1 << 20))
            if not chunk:
                raise ConnectionError("the store hung up")
            data += chunk
        return bytes(data)

    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def string(self):
        return self.read(self.number())

    def get(self, key):
        self.send(Op.GET, key)
        return self.string()

    def add(self, key, delta):
        self.send(Op.ADD, key, delta)
        return self.number()

    def start_waiting(self, op, *fields):
        """Returns once the store has read the request, which shares a packet with a count."""
        self.socket.sendall(request(Op.COUNT_KEYS) + request(op, *fields))
        self.number()

    def has_reply(self):
        self.socket.settimeout(0)
        try:
            return bool(self.socket.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            return False
        finally:
            self.socket.settimeout(PATIENCE)

    def expect_hang_up(self):
        with contextlib.suppress(ConnectionResetError):
            assert self.socket.recv(1) == b""


class Store:
    def __init__(self, *flags, listen="127.0.0.1:0", descriptors=None):
        command = [MUSTER, "store", "--listen", listen, *flags]
        if descriptors:
            command = ["prlimit", "--nofile={}:{}".format(*descriptors), *command]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.sockets = contextlib.ExitStack()
        self.log = None
        line = self.process.stderr.readline()
        announced = re.search(r"store listening on \[?(.*?)\]?:(\d+)$", line)
        assert announced, line
        self.host, self.port = announced[1], int(announced[2])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self.sockets.close()

    def connect(self, opening=VALIDATE, source=None):
        connection = socket.create_connection(
            (self.host, self.port), PATIENCE, source and (source, 0)
        )
        self.sockets.enter_context(connection)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(opening)
        return Client(connection)

    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def descriptor_limit(self):
        return resource.prlimit(self.process.pid, resource.RLIMIT_NOFILE)[0]

    def stop(self):
        """Returns the lines that it logged after the first."""
        if self.log is None:
            self.process.terminate()
            try:
                self.log = self.process.communicate(timeout=PATIENCE)[1].splitlines()
            finally:
                self.process.kill()
            assert self.process.returncode == 0, self.log
        return self.log
