"""A TCP forwarder on loopback, whose connections a test can break."""

import contextlib
import math
import socket
import threading


def endpoint(address):
    host, port = address.rsplit(":", 1)
    return host.strip("[]"), int(port)


def hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Forwarder:
    def __init__(self, target, listen="127.0.0.1:0"):
        self.target = endpoint(target)
        family = socket.AF_INET6 if listen.startswith("[") else socket.AF_INET
        self.listener = socket.create_server(endpoint(listen), family=family)
        self.address = f"{listen.rpartition(':')[0]}:{self.listener.getsockname()[1]}"
        self.limit = math.inf  # What a connection carries one way. The rest is lost.
        self.is_open = True
        self.sockets = []
        self.lock = threading.Lock()
        threading.Thread(target=self.serve, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        hang_up(self.listener)
        self.cut(stay_closed=True)
        for connection in self.listener, *self.sockets:
            connection.close()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.join(self.listener.accept()[0])

    def join(self, near):
        with self.lock:
            far = None
            with contextlib.suppress(ConnectionError):
                far = self.is_open and socket.create_connection(self.target)
            if not far:
                near.close()
                return
            self.sockets += near, far
        for ends in (near, far), (far, near):
            threading.Thread(target=self.relay, args=ends, daemon=True).start()

    def relay(self, source, sink):
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if (carried := carried + len(data)) <= self.limit:
                    sink.sendall(data)
        hang_up(source)
        hang_up(sink)

    def cut(self, stay_closed=False):
        with self.lock:
            self.is_open = not stay_closed
            for connection in self.sockets:
                hang_up(connection)

    def reopen(self):
        self.is_open = True
