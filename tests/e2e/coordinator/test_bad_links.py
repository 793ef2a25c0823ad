"""Real agents test their links, on the addresses of one network namespace. tests/long/network has
real faults and a real job."""

import json

import pytest
from hosts_support import ip, namespace
from pool import MUSTER

LOSES_A_PEER_ONCE = """
[ $MUSTER_GENERATION = 0 ] && echo "Connection closed by peer" >&2 && exit 1
exec sleep 1000
"""
UNROUTED = "198.51.100.2"


@pytest.fixture
def machine(pool):
    """The prefix that enters it. All of the pool runs there."""
    with namespace() as (_, enter):
        program = pool.dir / "muster"
        program.write_text(f'#!/bin/sh\nexec {" ".join(enter)} {MUSTER} "$@"\n')
        program.chmod(0o700)
        pool.program = str(program)
        ip(enter, "address add 192.0.2.1/32 dev lo", "address add 192.0.2.2/32 dev lo")
        pool.agent("a", "--advertise-addr", "192.0.2.1")
        pool.agent("b", "--advertise-addr", "192.0.2.2")
        yield enter


def events(pool, *job):
    lines = pool.do("events", *job, "--json").splitlines()
    found = map(json.loads, lines)
    return [(each["kind"], each.get("host")) for each in found if "bad_link" in each["kind"]]


@pytest.mark.slow
def test_a_host_that_its_peers_cannot_reach_is_excluded_until_they_can(pool, machine):
    pool.agent("c", "--advertise-addr", UNROUTED)
    job = pool.submit("--min 2 --max 3 --settle 60s --backoff 0", LOSES_A_PEER_ONCE)

    status = job.running(world=2)
    assert job.hosts() == ["a", "b"] and status["failures"] == 0
    job.says(r"host c cannot be reached from a \(Network is unreachable\); it is excluded")

    pool.coordinator.stop()
    pool.start(listen=pool.address)
    ip(machine, f"address add {UNROUTED}/32 dev lo")
    job.running(world=3)
    assert events(pool, job.id) == [("bad_link", "c"), ("bad_link_cleared", "c")]


def test_doctor_names_a_transfer_port_that_cannot_be_reached(pool, machine):
    ip(machine, "address add 192.0.2.3/32 dev lo")
    pool.agent("c", "--advertise-addr", "192.0.2.2", "--transfer-listen", "192.0.2.3:29301")
    ip(machine, "address delete 192.0.2.3/32 dev lo")
    doctor = pool.spawn("doctor", "--timeout", "12s")
    doctor.says(r"warning +transfers +c: its transfer port, 192.0.2.3:29301, .*--transfer-listen")
    doctor.says(r"ok +network +all 6 connections")


def test_a_transfer_port_that_is_taken_is_refused(pool):
    pool.start()
    agent = pool.muster("agent", "--name", "a", "--transfer-listen", pool.address)
    assert agent.returncode == 1 and "--transfer-listen: cannot listen on" in agent.stderr
