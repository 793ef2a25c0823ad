"""Under `muster torchrun --rdzv-backend etcd`, any node may die."""

import contextlib
import json
import re
import signal

import psutil
import pytest
from etcd_support import Etcd, free_addresses
from pool import until
from torchrun_support import node, rank_pid, stop_ranks


def leaders_host(etcd):
    leaders = [value for key, value in etcd.contents().items() if key.endswith("/leader")]
    return leaders and json.loads(leaders[0])["address"].split(":")[0]


def destroy(launcher, address):
    """All of its processes. Its coordinator is no child of it, but listens at its address."""
    sockets = psutil.net_connections("tcp")
    pids = {each.pid for each in sockets if each.status == "LISTEN" and each.laddr.ip == address}
    launcher.signal(signal.SIGSTOP)
    children = psutil.Process(launcher.pid).children(recursive=True)
    processes = {*children, *map(psutil.Process, pids)}
    # Frozen first, so that none reports another's death. Some die with their parents.
    for signo in signal.SIGSTOP, signal.SIGKILL:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signo)
    launcher.kill()


@pytest.mark.long
@pytest.mark.parametrize("backend", ["etcd-v2", "etcd"])
def test_the_node_that_leads_dies_and_the_rest_finish(pool, backend):
    pool.env["TMPDIR"] = str(pool.dir)
    with Etcd(pool.dir, size=1) as etcd:
        flags = (
            f"--rdzv-backend {backend} --rdzv-endpoint {etcd.addresses[0]} --rdzv-id run/7 "
            "--nnodes 2:3 --max-restarts 3 --trust-network --rdzv-conf keep_alive_interval=2"
        )
        addresses = ["127.0.0.21", "127.0.0.22", "127.0.0.23"]
        nodes = {each: node(pool, f"{flags} --local-addr {each}") for each in addresses}
        for launcher in nodes.values():
            rank_pid(launcher, r"\d/3")

        address = until(lambda: leaders_host(etcd))
        seen = {each: len(launcher.output()) for each, launcher in nodes.items()}
        destroy(nodes.pop(address), address)
        for each, launcher in nodes.items():
            until(lambda a=each, n=launcher: re.search(r"place \d/2", n.output()[seen[a] :]))
        stop_ranks(pool)
        assert [launcher.wait() for launcher in nodes.values()] == [0, 0]


def test_an_etcd_that_is_not_there_is_named(pool):
    (address,) = free_addresses(1)
    flags = f"--rdzv-backend etcd --rdzv-endpoint {address} --rdzv-conf timeout=0.2"
    launcher = node(pool, flags)
    assert launcher.wait() == 1
    assert "cannot hold the rendezvous in etcd, under /muster/torchrun-none-" in launcher.output()
