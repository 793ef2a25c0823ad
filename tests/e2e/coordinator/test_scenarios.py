"""Situations that users of other launchers have been caught out by, each from start to end."""

import re
import signal
import sys
import time

import pytest
from forwarder import Forwarder
from hosts_support import FAILS_ON_DEMAND, blacklisted, fail_on, publish, read_when_written
from pool import is_alive, placed, until

STALLS_ONCE = """
import itertools, os, time
import muster

is_first = os.environ["MUSTER_GENERATION"] == "0"
time.sleep(3 * is_first)
for step in itertools.count():
    muster.heartbeat(step)
    time.sleep(600 if is_first and os.environ["RANK"] == "2" and step == 5 else 0.05)
"""
SAVES_SLOWLY_OR_NEVER = """
if [ $RANK = 0 ]; then trap 'sleep 5.5; echo whole >saved; exit' TERM; else trap '' TERM; fi
echo $$ >pid-$RANK
while :; do sleep 0.2; done
"""


class ServiceAddress(Forwarder):
    """Like a load balancer, it accepts a connection and then hangs up if nothing is behind it."""

    def join(self, near):
        try:
            super().join(near)
        except ConnectionRefusedError:
            near.close()


def test_a_service_address_with_no_coordinator_behind_it(pool):
    pool.start().coordinator.stop()
    with ServiceAddress(pool.address) as service:
        agent = pool.spawn("agent", "--name", "a", "--coordinator", service.address)
        result = pool.muster("status", "--coordinator", service.address)

        assert result.returncode == 1
        words = f"{service.address} hung up without answering; if it is a proxy, nothing listens"
        assert words in result.stderr
        agent.says(f"{words}.*still trying to connect")
        pool.start(listen=pool.address).host_becomes("a", "ready")


def test_a_job_that_needs_three_hosts_names_the_two_that_came(pool):
    pool.add("ab", slots=2)
    job = pool.submit("--hosts 3 --elastic-timeout 1s")

    assert job.wait() == 1
    assert "waiting: needs 3 hosts, has 2 (a, b), lacks 1" in job.logs()
    assert job.status()["detail"].endswith("needs 3 hosts, has 2 (a, b), lacks 1")


@pytest.mark.slow
def test_hosts_that_come_half_a_second_apart_share_a_reset_though_there_is_room_for_more(pool):
    hosts = pool.dir / "hosts"
    publish(hosts, "a\nb\nc\nd\n")
    pool.start("--discovery", "script:cat hosts", "--discovery-interval", "100ms")
    pool.add("abcdef")
    job = pool.submit("--min 4 --settle 5s")
    job.running(world=4)
    pool.do("scale", job.id, "--max", 8)

    publish(hosts, "a\nb\nc\nd\ne\n")
    pool.coordinator.says("discovery lists 5 hosts")
    time.sleep(0.5)
    publish(hosts, "a\nb\nc\nd\ne\nf\n")
    assert job.running(world=6)["generation"] == 1

    publish(hosts, "a\nc\nd\ne\nf\n")
    assert job.running(world=5)["generation"] == 2


@pytest.mark.slow
def test_a_rank_that_stops_beating_is_named_and_the_group_restarts(pool):
    pool.add("ab", slots=2)
    job = pool.submit("--min 4 --hang-timeout 2s", [sys.executable, "-c", STALLS_ONCE])
    first_pids = [rank["pid"] for rank in job.running()["ranks"]]

    job.says(
        r"reset 1: rank 2 on b hung: .* after step 5, and it was the first to go quiet; 4 -> 4"
    )
    assert not any(map(is_alive, first_pids))


def test_ctrl_c_on_one_agent_shrinks_the_job_and_costs_nothing(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --max-failures 0 --blacklist-after 1")
    job.running(world=2)
    pool.agents["b"].signal(signal.SIGINT)

    assert pool.agents["b"].wait() == 0
    job.running(world=1)
    pool.agent("b")
    status = job.running(world=2)
    assert (status["last_failure"], status["blacklist"]) == (None, [])
    assert pool.agents["a"].popen.poll() is None


@pytest.mark.slow
def test_a_coordinator_that_is_away_for_longer_than_the_host_timeout(pool):
    pool.start("--host-timeout", "2s").add("abc")
    job = pool.submit("--min 2 --max 3 --blacklist-after 1 --cooldown 1h:1h", FAILS_ON_DEMAND)
    job.running(world=3)
    fail_on(job, "c")
    before = job.running(world=2)
    pool.coordinator.kill()
    time.sleep(3)
    pool.start(listen=pool.address)
    for agent in pool.agents.values():
        agent.says("(?s)joined.*joined")

    after = job.running()
    assert (placed(after), after["generation"], after["failures"]) == (placed(before), 1, 1)
    assert all(map(is_alive, job.pids()))
    assert blacklisted(after) == ["c"]
    assert fail_on(job, "b")["failures"] == 2
    pool.agent("d")
    job.running(generation=2)
    assert job.hosts() == ["a", "d"]


@pytest.mark.parametrize("place", ["embedded", "pool"])
def test_a_job_with_no_name_takes_nothing_from_the_one_before(pool, place):
    script = "echo run $TORCHELASTIC_RUN_ID of $MUSTER_GENERATION; exit $0"
    results = []
    for code in 0, 5:
        if place == "pool":
            pool.start().agent("a")
        results.append(pool.muster("run", "--min=1", "--max-failures=0", "sh", "-c", script, code))
        for process in reversed(pool.processes):
            process.stop()

    assert [result.returncode for result in results] == [0, 5]
    old, new = (re.fullmatch(r".*\] run (\w+) of 0\n", result.stdout)[1] for result in results)
    assert old != new


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["agent", "run"])
def test_sigterm_to_the_launcher_gives_ranks_the_whole_grace_and_no_more(pool, launcher):
    if launcher == "agent":
        process = pool.agent("a", slots=2)
        pool.submit("--min 2 --grace 10s", SAVES_SLOWLY_OR_NEVER)
    else:
        process = pool.spawn("run", "--slots=2", "--grace=10s", "sh", "-c", SAVES_SLOWLY_OR_NEVER)
    _, stubborn = (int(read_when_written(pool.dir / f"pid-{rank}")) for rank in (0, 1))
    began = time.monotonic()
    process.signal(signal.SIGTERM)

    until(lambda: not is_alive(stubborn))
    assert time.monotonic() - began >= 9.9
    assert (pool.dir / "saved").read_text() == "whole\n"
    assert process.wait() == (launcher == "run")


def test_local_rank_is_an_index_into_the_visible_devices(pool):
    for name, gpus in ("a", "2,4,7"), ("b", "GPU-y"):
        pool.agent(name, "--gpus", gpus, slots=8)
    script = "echo $CUDA_VISIBLE_DEVICES | cut -d, -f$((LOCAL_RANK + 1))"

    assert sorted(pool.do("run", "--min", 4, "sh", "-c", script).splitlines()) == [
        "[a rank 0] 2",
        "[a rank 1] 4",
        "[a rank 2] 7",
        "[b rank 3] GPU-y",
    ]
