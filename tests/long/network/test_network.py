"""Real DDP on Gloo while the network fails.

There are two pools, each with one job that all its tests share. In both, every machine has an
interface name of its own, a dead end that its host name and default route lead to, and no DNS.
"""

import contextlib
import re
import sys

import pytest
from network_training import PORT, Training
from pool import is_alive, until
from store_support import VALIDATE, Op

POOLS = {
    # Agent b is on the head node, and dials loopback.
    "ipv4-cold": {"is_ipv6": False, "head": "b", "mode": "cold"},
    "ipv6-in-place": {"is_ipv6": True, "head": "head", "mode": "in-place"},
}
ASK_THE_STORE = """
import socket, sys
with socket.create_connection((sys.argv[1], sys.argv[2]), 60) as store:
    try:
        store.sendall(bytes.fromhex(sys.argv[3]))
        print("answered" if store.recv(8) else "refused")
    except ConnectionError:
        print("refused")
"""

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in POOLS],
)
def shared_training(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Training(stack, tmp_path_factory.mktemp("network"), **POOLS[request.param])


@pytest.fixture
def training(shared_training):
    """After each test the job must be whole again, and must have kept its promises."""
    shared_training.start_afresh()
    yield shared_training
    print(shared_training.log())
    shared_training.trains_on("abc")
    shared_training.assert_generations_took_turns()
    shared_training.assert_no_progress_was_lost()


def pids(status):
    return {rank["host"]: rank["pid"] for rank in status["ranks"]}


def assert_carries_on_without(training, lost, *matches):
    survivors = set("abc") - set(lost)
    with training.switch.dropping(*matches):
        training.trains_on(survivors, after=training.generation)
        failure = training.job.status()["last_failure"]
        assert failure["kind"] == "host_lost" and failure["host"] in lost

    training.trains_on("abc")
    status = training.job.running(world=3)
    assert training.blamed() <= set(lost)
    assert status["failures"] <= training.before["failures"]
    kept = {name for name, pid in pids(training.before).items() if is_alive(pid)}
    assert all(pids(status)[name] == pids(training.before)[name] for name in kept)
    assert kept >= survivors if training.is_in_place else not kept


def test_ranks_meet_by_number_on_their_own_working_interfaces(training):
    line = rf"^\[(\w) rank \d\] generation {training.generation} on (\S+) with store (\S+) "
    store = training.machines[training.job.hosts()[0]].address

    assert sorted(re.findall(line, training.job.logs(), re.MULTILINE)) == [
        (name, training.machines[name].interface, store) for name in "abc"
    ]
    if training.switch.is_ipv6:
        assert [machine.ip("-4 address") for machine in training.machines.values()] == [""] * 4


def test_a_partitioned_host_that_has_the_store(training):
    assert training.job.hosts()[0] == "a"
    assert_carries_on_without(training, "a", "iifname to-a", "oifname to-a")

    assert training.blamed() == {"a"}
    # With IPv4, this is the agent that dials loopback. In place, a replacement takes rank 0 back.
    assert training.job.hosts()[0] == ("a" if training.is_in_place else "b")


@pytest.mark.parametrize("direction", ["iifname", "oifname"], ids=["sent", "received"])
def test_one_way_loss(training, direction):
    assert_carries_on_without(training, "c", f"{direction} to-c")

    assert training.blamed() == {"c"}


def test_hosts_that_reach_their_peers_but_not_the_coordinator(training):
    """Nothing in the network keeps the old generation from training on beside the new."""
    matches = [f"iifname to-{name} tcp dport {PORT}" for name in "ac"]

    assert_carries_on_without(training, "ac", *matches)


def test_a_partitioned_coordinator(training):
    port, pool = training.head.port, training.pool
    if training.head is training.machines["b"]:
        # The agent beside it is cut off too, and the ranks there are not.
        fault = training.head.filtering("inet", "input", [f"tcp dport {PORT} counter drop"])
    else:
        fault = training.switch.dropping(f"iifname {port}", f"oifname {port}")
    seen = len(pool.coordinator.output())
    with fault:
        until(lambda: len(re.findall(r"host \w was lost", pool.coordinator.output()[seen:])) == 3)
        assert training.trains_on("abc") == training.generation

    until(lambda: "its hosts are back in touch" in training.log(), training.log)
    training.assert_undisturbed()
    assert training.blamed() == set()


def test_five_percent_packet_loss(training):
    with training.switch.dropping("numgen random mod 100 < 5"):
        assert training.trains_on("abc", steps=15) == training.generation
        training.assert_undisturbed()

        training.pool.do("drain", "c")
        training.trains_on("ab")
        training.pool.do("undrain", "c")
        training.trains_on("abc")

    assert training.job.status()["last_failure"] == training.before["last_failure"]


def test_reset_connections_to_the_coordinator(training):
    """The coordinator's ends stay open, so it hears from each agent on a second link."""
    remote = [name for name in "abc" if training.machines[name] is not training.head]
    agents = [training.pool.agents[name] for name in remote]
    joins = sum(agent.output().count("joined") for agent in agents)
    with training.head.resetting(training.head.connections(f"sport = {PORT}")):
        until(lambda: sum(each.output().count("joined") for each in agents) == joins + len(agents))

    training.assert_undisturbed()


def test_reset_connections_between_ranks(training):
    machine = training.machines["c"]
    with machine.resetting(machine.connections(f"dport != {PORT}")):
        training.trains_on("abc", after=training.generation)

    assert "having lost a peer" in training.job.status()["last_failure"]["summary"]
    assert training.blamed() == set()


def test_a_host_that_reaches_the_coordinator_but_not_its_peers(training):
    with training.switch.dropping(f"iifname to-c tcp dport != {PORT}"):
        training.trains_on("ab", after=training.generation)
        assert re.search(r"host c cannot (reach|be reached from) [ab] ", training.log())

    training.trains_on("abc")
    assert training.bad_links() == {"c"}
    assert training.job.status()["failures"] <= training.before["failures"]


def test_a_machine_outside_the_job_is_refused_by_its_store(training):
    outsider = training.switch.plug_in("outsider")
    request = VALIDATE + bytes([Op.COUNT_KEYS])
    ask = [sys.executable, "-c", ASK_THE_STORE, *training.store(), request.hex()]

    assert training.machines["c"].run(*ask) == "answered\n"
    assert outsider.run(*ask) == "refused\n"
    training.pool.agents[training.job.hosts()[0]].says(f"refused .* from {outsider.address};")
    training.assert_undisturbed()
