"""Real DDP on Gloo, with no watchdog, while one host's link is cut, slow or partly closed."""

import contextlib
import re

import pytest
from network_training import PORT, Training
from pool import until

pytestmark = [pytest.mark.torch, pytest.mark.timeout(400)]


@pytest.fixture
def train(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(flags, *agent_flags):
            pool = {"is_ipv6": False, "head": "head", "mode": "cold"}
            return Training(stack, tmp_path, **pool, flags=flags, agent_flags=agent_flags)

        yield start


def test_a_host_that_is_cut_off_from_its_peers_is_named_and_left_out(train):
    """It has rank 0, and the failure comes from the collective's own time-out."""
    training = train("--min 2 --max 3 --settle 60s --env TIMEOUT=20")
    peers = ", ".join(training.machines[name].address for name in "bc")
    with training.switch.dropping(f"iifname to-a ip daddr {{ {peers} }}"):
        training.trains_on("bc", after=training.generation)

        assert training.bad_links() == {"a"}
        assert training.job.status()["failures"] == 0
    print(training.log())
    training.assert_no_progress_was_lost()


def test_a_host_with_a_throttled_link_is_named_and_swapped_for_a_spare(train):
    training = train("--min 3 --stragglers replace --env WEIGHTS=250000")
    training.add_spare("d")
    training.machines["b"].throttle("16mbit")

    until(lambda: "b" in training.bad_links(), training.log, patience=150)
    training.trains_on("acd", after=training.generation)

    print(training.log())
    assert training.bad_links() == {"b"} and training.job.status()["failures"] == 0
    assert re.search(r"reset 1: host b has a slow link: it sends [012]\.\d MB/s", training.log())
    report = training.pool.muster("doctor").stdout
    assert re.search(r"^PROBLEM +transfers +b: has a slow link", report, re.MULTILINE), report


def test_a_firewall_that_closes_the_transfer_port_costs_no_host(train):
    training = train("--min 1 --max 3 --settle 60s", "--transfer-listen", "0.0.0.0:29301")
    machine = training.machines["c"]
    with training.switch.dropping("oifname to-c tcp dport 29301"):
        with machine.resetting(machine.connections(f"dport != {PORT}")):
            generation = training.trains_on("abc", after=training.generation)
        report = training.pool.muster("doctor").stdout
        assert training.trains_on("abc", steps=150) == generation

    assert training.bad_links() == set()
    assert re.search(r"^warning +transfers +c: its transfer port", report, re.MULTILINE), report
