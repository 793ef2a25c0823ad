"""Nodes of `muster torchrun` on loopback, whose ranks are shell scripts."""

import itertools
import os
import socket

import psutil
from pool import until

# Ranks run until a file named `stop` appears.
PLACE = 'echo "place $RANK/$WORLD_SIZE pid $$$$"'  # The launcher halves those.
UNTIL_STOPPED = "until [ -e stop ]; do sleep 0.05; done"
STEADY = f"{PLACE}; {UNTIL_STOPPED}"

# Below those that the kernel hands out, so that nothing takes one between our look and its use.
ports = itertools.count(20000 + os.getpid() % 80 * 100)


def free_port():
    for port in ports:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) != 0:
                return port


def c10d(endpoint, nnodes, job="job", conf=""):
    flags = f"--rdzv-backend c10d --rdzv-endpoint {endpoint} --nnodes {nnodes} --rdzv-id {job}"
    return f"{flags} --rdzv-conf last_call_timeout=0,{conf}".rstrip(",")


def local_endpoint():
    return f"127.0.0.1:{free_port()}"


def node(pool, flags, script=STEADY, **options):
    """`flags` are parted by spaces."""
    return pool.spawn("torchrun", *flags.split(), "--no-python", "sh", "-c", script, **options)


def rank_pid(launcher, place):
    return int(launcher.says(rf"^place {place} pid (\d+)$")[1])


def stop_ranks(pool):
    (pool.dir / "stop").touch()


def listeners(endpoint):
    port = int(endpoint.rsplit(":", 1)[1])
    return [
        connection
        for connection in psutil.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port
    ]


def hosted_coordinator(endpoint):
    return psutil.Process(until(lambda: listeners(endpoint))[0].pid)
