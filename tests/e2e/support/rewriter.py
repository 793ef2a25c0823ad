"""Stands between the coordinator and one peer, and makes each look older or newer to the other."""

import contextlib
import hashlib
import struct
import subprocess
import threading

import psutil
from pool import until

# Field numbers, from proto/muster.proto.
HELLO, JOB_REPORT, WELCOME, START, SUBMIT, STRICT_SUBMIT, GREETING = 1, 3, 16, 18, 32, 47, 100
UNKNOWN = 9999


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def read_varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


def fields(message):
    """Yields each field's number, its contents if it has a length, and all its bytes."""
    at = 0
    while at < len(message):
        start, contents = at, None
        tag, at = read_varint(message, at)
        if tag & 7 in (1, 5):
            at += 8 if tag & 7 == 1 else 4
        else:
            number, at = read_varint(message, at)
        if tag & 7 == 2:
            contents, at = message[at : at + number], at + number
        yield tag >> 3, contents, message[start:at]


def replace(message, path, change):
    """Passes the contents of the field at that path through `change`, if the message has it."""
    if not path:
        return change(message)
    return b"".join(
        field(number, replace(contents, path[1:], change)) if number == path[0] else whole
        for number, contents, whole in fields(message)
    )


def changing(path, change):
    return lambda message: [replace(message, path, change)]


def without(unwanted, message):
    return b"".join(whole for number, _, whole in fields(message) if number != unwanted)


def frame(message):
    return struct.pack(">I", len(message)) + message


def unchanged(message):
    return [message]


def relay(source, sink, rewrite):
    with contextlib.suppress(OSError, ValueError):
        while len(header := source.read(4)) == 4:
            sink.write(b"".join(map(frame, rewrite(source.read(*struct.unpack(">I", header))))))
            sink.flush()


def listening_port(process):
    ports = [each.laddr.port for each in psutil.Process(process.pid).net_connections()]
    return ports and ports[0]


@contextlib.contextmanager
def rewriter(pool, up=unchanged, down=unchanged, token=None):
    """Yields the environment for the peer. `up` and `down` turn a message into a list of them.
    The coordinator is shown the named `token`, if one is given."""

    def openssl(*words, token=None):
        key = hashlib.sha256((token or pool.token_file.read_text()).strip().encode()).hexdigest()
        identity = token.rpartition(":")[0] if token else "muster"
        argv = ["openssl", *words, "-quiet", "-psk_identity", identity, "-psk", key]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    server = openssl("s_server", "-nocert", "-accept", "127.0.0.1:0")
    client = openssl("s_client", "-connect", pool.address, token=token)
    threads = [
        threading.Thread(target=relay, args=(server.stdout, client.stdin, up)),
        threading.Thread(target=relay, args=(client.stdout, server.stdin, down)),
    ]
    for thread in threads:
        thread.start()
    try:
        yield {"MUSTER_COORDINATOR": f"127.0.0.1:{until(lambda: listening_port(server))}"}
    finally:
        for process in server, client:
            process.kill()
        for thread in threads:
            thread.join()
        for process in server, client:
            process.communicate()
