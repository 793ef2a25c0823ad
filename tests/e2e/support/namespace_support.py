"""Hosts that are network namespaces."""

import os
import subprocess
import sys

import pytest
from pool import PATIENCE

# Notes each query and answers that there is no such name.
RESOLVER = """
import socket
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 53))
print("ready", flush=True)
while True:
    query, client = server.recvfrom(512)
    print(query, file=open("queries", "a"), flush=True)
    server.sendto(query[:2] + b"\\x81\\x83" + query[4:], client)
"""
# Greets a store from a given address, as PyTorch does, and prints whether it answers a ping.
PING = """
import encodings.idna, os, socket, sys
user, source, *store = sys.argv[1:]
os.seteuid(int(user))
with socket.create_connection(store, 60, (source, 0)) as connection:
    try:
        connection.sendall(bytes.fromhex("00cef7853c0d") + b"ping")
        print(connection.recv(4) == b"ping")
    except ConnectionError:
        print(False)
"""
SET_UP = """
ip link set lo up
ip link add dead0 type veth peer name dead1
ip address add 198.51.100.1/24 dev dead0
ip link set dead0 up
ip link set dead1 up
mount --bind resolv.conf /etc/resolv.conf
exec "$@"
"""


class Machine:
    """A network namespace whose first interface is a dead end, and whose resolver knows nothing."""

    def __init__(self, stack, folder):
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        argv = ["unshare", "--net", "--mount", "sh", "-ec", SET_UP, "sh", sys.executable, "-c"]
        holder = subprocess.Popen([*argv, RESOLVER], cwd=folder, stdout=subprocess.PIPE)
        stack.enter_context(holder)
        stack.callback(holder.kill)
        if not holder.stdout.readline():
            pytest.skip("this user may not make network namespaces")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wdns={folder}"]

    def ip(self, words):
        subprocess.run([*self.enter, "ip", *words.split()], check=True, timeout=PATIENCE)


def two_machines(stack, folder):
    head, far = Machine(stack, folder), Machine(stack, folder)
    head.ip(f"link add left type veth peer name right netns {far.pid}")
    for machine, name, address in (head, "left", "192.0.2.1"), (far, "right", "192.0.2.2"):
        machine.ip(f"address add {address}/24 dev {name}")
        machine.ip(f"link set {name} up")
    return head, far


def pings_store(machine, source, host, port, user=None):
    user = str(user or os.geteuid())
    command = [*machine.enter, sys.executable, "-c", PING, user, source, host, str(port)]
    return subprocess.check_output(command, text=True, timeout=PATIENCE) == "True\n"
