"""Hosts that are network namespaces."""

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
