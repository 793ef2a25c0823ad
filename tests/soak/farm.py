"""The pool of the soak: 16 agents, each behind a link that can be broken."""

import contextlib
import os
import socket
import threading
import time

from forwarder import Forwarder, hang_up
from pool import PATIENCE, Pool

# These agents are never ended, so that whatever they leak adds up. Each trio has a job that lasts.
STEADY = {"cold": ["h00", "h01", "h02"], "in-place": ["h03", "h04", "h05"]}
STEADY_HOSTS = [name for names in STEADY.values() for name in names]
MORTAL_HOSTS = [f"h{number:02}" for number in range(6, 16)]
HOSTS = STEADY_HOSTS + MORTAL_HOSTS
COORDINATOR_FLAGS = ["--host-timeout", "3s", "--lease", "8s"]
# A job's status grows with its generations. By default an allocator keeps the room that the largest
# answer took, which would both look like a leak and hide one.
RETURNS_FREE_PAGES = {"MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0,tcache:false"}
RETURNS_LARGE_BLOCKS = {"MALLOC_MMAP_THRESHOLD_": "32768", **RETURNS_FREE_PAGES}


class Finding(Exception):
    """Something that muster must not do."""


def eventually(check, patience=PATIENCE):
    """Repeats check() for as long as it raises a Finding, and returns its result."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return check()
        except Finding:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.3)


class Link(Forwarder):
    """It can also stall, and it outlasts any number of connections and coordinators."""

    def __init__(self, target):
        self.flowing = threading.Event()
        self.flowing.set()
        super().__init__(target)

    def join(self, near):
        threading.Thread(target=self.carry, args=[near], daemon=True).start()

    def carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            with self.lock:
                if not self.is_open:
                    return
                self.sockets.append(near)
            back = threading.Thread(target=self.relay, args=[far, near], daemon=True)
            back.start()
            self.relay(near, far)
            back.join()
            with self.lock:
                self.sockets.remove(near)

    def relay(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and self.flowing.wait():
                sink.sendall(data)
        self.flowing.wait()
        hang_up(source)
        hang_up(sink)


class Farm(Pool):
    """Many threads may use it at once."""

    def __init__(self, folder):
        super().__init__(folder)
        self.spawning = threading.Lock()
        self.links = {}
        self.env["SOAK_DIR"] = str(folder)
        (folder / "gpus").mkdir()
        os.mkfifo(folder / "silence")

    def spawn(self, *args, **options):
        with self.spawning:
            return super().spawn(*args, **options)

    def open(self):
        self.start_coordinator()
        for name in HOSTS:
            self.links[name] = Link(self.address)
            self.start_agent(name)
        for agent in self.agents.values():
            agent.says("joined")

    def start_coordinator(self):
        listen = self.address or "127.0.0.1:0"
        self.start(*COORDINATOR_FLAGS, listen=listen, env=RETURNS_LARGE_BLOCKS)

    def start_agent(self, name):
        """Does not wait, since the link or the coordinator may be down."""
        # On a steady host, the lasting job has three CPUs and no GPU.
        flags = ["--slots", 5 if name in STEADY_HOSTS else 2, "--gpus", "0,1"]
        flags += [f"--label=lasting={kind}" for kind, names in STEADY.items() if name in names]
        flags += ["--coordinator", self.links[name].address]
        self.agents[name] = self.spawn("agent", "--name", name, *flags, env=RETURNS_FREE_PAGES)

    def daemons(self):
        return {"coordinator": self.coordinator, **self.agents}

    def insist(self, *args):
        """Repeats a command until the coordinator is there to take it. Returns its stdout."""

        def attempt():
            result = self.muster(*args)
            if result.returncode:
                raise Finding(f"muster {' '.join(args)}: {result.stderr}")
            return result.stdout

        return eventually(attempt)

    def close(self):
        for process in [*self.agents.values(), self.coordinator]:
            if process:
                process.stop()
