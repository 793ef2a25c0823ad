"""Ranks find each other by number, on whatever path their agents found to the coordinator."""

import contextlib
import re
import socket
import sys
from pathlib import Path

import pytest
from forwarder import Forwarder
from namespace_support import Machine, pings_store, two_machines
from pool import ROOT

DIAL_THE_STORE = [
    "bash",
    "-c",
    ': <>/dev/tcp/$MASTER_ADDR/$MASTER_PORT && echo "$MASTER_ADDR $GLOO_SOCKET_IFNAME"',
]


@pytest.fixture
def run_on_two_machines(pool):
    """The head node has the coordinator, and an agent that dials it over loopback."""
    with contextlib.ExitStack() as stack:
        head, far = Machine(stack, pool.dir), Machine(stack, pool.dir)
        head.ip(f"link add left type veth peer name right netns {far.pid}")
        for machine, name, address in (head, "left", "192.0.2.1"), (far, "right", "192.0.2.2"):
            machine.ip(f"address add {address}/24 dev {name}")
            machine.ip(f"link set {name} up")
        pool.env.pop("GLOO_SOCKET_IFNAME", None)
        pool.start(listen="0.0.0.0:29300", prefix=head.enter)
        pool.env["MUSTER_COORDINATOR"] = "127.0.0.1"

        def run(head_name, far_name, slots, program):
            pool.agent(head_name, slots=slots, prefix=head.enter)
            pool.agent(far_name, "--coordinator", "192.0.2.1", slots=slots, prefix=far.enter)
            flags = ["--hosts", 2, "--max-failures", 0]
            process = pool.spawn("run", *flags, "--", *program, prefix=head.enter)
            assert process.wait() == 0, process.output()
            return process.output()

        run.far = far
        yield run


@pytest.mark.parametrize(
    ("head", "far", "store"), [("a", "b", "192.0.2.1"), ("b", "a", "192.0.2.2")]
)
def test_hosts_with_no_dns_and_unlike_interfaces(pool, run_on_two_machines, head, far, store):
    output = run_on_two_machines(head, far, 2, DIAL_THE_STORE)

    expected = [(head, store, "left"), (far, store, "right")] * 2
    assert sorted(re.findall(r"^\[(\w) rank \d\] (\S+) (\S+)$", output, re.M)) == sorted(expected)
    assert not (pool.dir / "queries").exists()

    by_name = pool.spawn(
        "status", "--coordinator", "head.test", prefix=run_on_two_machines.far.enter
    )
    assert by_name.wait() == 1
    assert "cannot look up head.test" in by_name.output()
    assert "head" in (pool.dir / "queries").read_text()


@pytest.mark.torch
def test_gloo_takes_the_working_path(run_on_two_machines):
    program = [sys.executable, ROOT / "examples/ddp_train.py", "--steps", 3]

    assert "step 3 world 2" in run_on_two_machines("a", "b", 1, program)


@pytest.mark.parametrize(
    ("store", "early", "late", "strange"),
    [
        ("192.0.2.1", "192.0.2.3/24", "192.0.2.4/24", "192.0.2.5/24"),
        ("2001:db8::1", "2001:db8::3/64", "2001:db8::4/64", "2001:db8::5/64"),
    ],
)
def test_a_store_serves_its_hosts_by_any_of_their_addresses(pool, store, early, late, strange):
    with contextlib.ExitStack() as stack:
        head, far = two_machines(stack, pool.dir)
        stranger = Machine(stack, pool.dir)
        at_once = " nodad" * (":" in store)
        if at_once:
            if not Path("/proc/net/if_inet6").exists():
                pytest.skip("this machine has no IPv6")
            head.ip(f"address add {store}/64 dev left nodad")
        head.ip(f"link add spur type veth peer name spur netns {stranger.pid}")
        head.ip("link set spur up")
        head.ip(f"address add {store} dev spur{at_once}")
        head.ip(f"route add {strange.split('/')[0]} dev spur")
        stranger.ip(f"address add {strange} dev spur{at_once}")
        stranger.ip("link set spur up")
        far.ip(f"address add {early} dev right{at_once}")
        pool.start(listen="192.0.2.1:29300", prefix=head.enter)
        pool.agent("a", "--advertise-addr", store, prefix=head.enter)
        pool.agent("b", prefix=far.enter)
        far.ip(f"address add {late} dev right{at_once}")

        script = 'echo "store $MASTER_PORT"; exec sleep 600'
        run = pool.spawn("run", "--hosts", 2, "--", "sh", "-c", script, prefix=head.enter)
        port = run.says(r"store (\d+)$")[1]

        callers = (far, early), (far, late), (stranger, strange)
        served = [pings_store(at, source.split("/")[0], store, port) for at, source in callers]
        assert served == [True, True, False]
        run.stop()


def test_a_coordinator_behind_a_forwarder(pool):
    with Forwarder(pool.start().address) as forwarder:
        pool.env["MUSTER_COORDINATOR"] = forwarder.address
        pool.add("ab", slots=2)

        assert pool.do("run", "--min", 4, "--", *DIAL_THE_STORE).count("] 127.0.0.1 ") == 4


def test_an_advertised_address_is_the_one_that_ranks_get(pool):
    pool.agent("a", "--advertise-addr", "127.0.0.7")
    pool.agent("b")

    assert pool.do("run", "--min", 2, "--", *DIAL_THE_STORE).count("] 127.0.0.7 ") == 2
    assert pool.host("a")["address"] == "127.0.0.7"


def test_ipv6(pool):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    pool.start(listen="[::1]:0")
    pool.add("ab")

    assert re.fullmatch(r"\[::1\]:\d+", pool.address)
    assert pool.do("run", "--min", 2, "--", *DIAL_THE_STORE).count("] ::1 ") == 2
