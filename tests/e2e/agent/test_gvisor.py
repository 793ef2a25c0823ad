"""What gVisor lacks, as tests/standins/gvisor.c takes it away from agents and their ranks."""

import errno
import os
import signal
import socket
import sys

import psutil
import pytest
from pool import PATIENCE, is_alive, until
from puppets import BUILD
from warm_support import await_successors, early_interpreters
from watchdog_support import BEATING, first_failure, submit


@pytest.fixture
def gvisor(pool):
    pool.env["LD_PRELOAD"] = str(BUILD / "tests/standins/libgvisor.so")


def test_an_abort_shuts_down_a_guarded_connection(gvisor, theatre):
    _, a, b = theatre.stage(2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        a.do("begin")
        fd = a.do("connect", listener.getsockname()[1])
        a.do("end")
        b.do("fail", "oops", 0)

        assert a.do("read", fd) == 0


def test_on_linux_an_abort_also_ends_a_connect_that_gets_no_answer(theatre):
    _, a, b = theatre.stage(2)
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname(), PATIENCE),  # This fills the backlog.
    ):
        a.do("begin")
        a.start("connect", listener.getsockname()[1])
        rank = psutil.Process(a.pid)
        until(lambda: psutil.CONN_SYN_SENT in [each.status for each in rank.net_connections()])
        b.do("fail", "oops", 0)

        assert a.reply("connect").code == -errno.ECONNRESET


@pytest.mark.parametrize("script", ["exec {}", "{}; exit $?"], ids=["alone", "under a shell"])
def test_a_hung_rank_is_aborted_and_its_agent_is_not(gvisor, pool, script):
    agent = pool.agent("a")
    (pool.dir / "rank.py").write_text(BEATING + "muster.heartbeat(0)\nstall()")
    job = pool.submit("--min 1 --hang-timeout 1s", script.format(f"{sys.executable} rank.py"))

    failure = first_failure(job)
    assert failure["kind"] == "hang"
    assert "in stall" in failure["message"]
    assert is_alive(agent.pid)


@pytest.mark.parametrize(
    ("flags", "culprit", "others"),
    [
        ([], "while True: pass", "stall()"),
        (["--gpus", "0"], "stall()", "while True: pass"),
    ],
    ids=["peers sleep on the CPU", "peers spin on GPUs"],
)
def test_the_rank_that_is_not_waiting_is_named(gvisor, pool, flags, culprit, others):
    pool.add("ab", *flags)
    body = f"if rank == 1:\n    {culprit}\n{others}"
    job = submit(pool, "--min 2 --silence-timeout 3s", body)

    assert first_failure(job)["rank"] == 1


HAS_A_HELPER = """
import signal, subprocess, sys, time

def save(*_):
    try:
        helper.wait(1)
    except subprocess.TimeoutExpired:
        print("saved with its helper")
    sys.exit()

helper = subprocess.Popen(["sleep", "600"])
if sys.argv[1] == "handles":
    signal.signal(signal.SIGTERM, save)
print("helper", helper.pid)
time.sleep(600)
"""


@pytest.mark.parametrize("manner", ["handles", "dies"])
def test_a_notice_reaches_a_ranks_helpers_only_after_the_rank_has_gone(gvisor, pool, manner):
    pool.add("a")
    job = pool.submit("--min 1 --grace 1h", [sys.executable, "-c", HAS_A_HELPER, manner])
    helper = int(job.says(r"helper (\d+)")[1])
    pool.do("drain", "a")

    pool.host_becomes("a", "drained")
    assert not is_alive(helper)
    assert ("saved with its helper" in job.logs()) == (manner == "handles")


def test_a_warm_rank_takes_over_and_is_seen_to_have_gone(gvisor, pool):
    agent = pool.agent("a")
    job = pool.submit(
        "--min 1 --preload json", [sys.executable, "-c", "import signal; signal.pause()"]
    )
    await_successors(agent, job)
    (successor,) = early_interpreters(agent)
    os.kill(job.pids()[0], signal.SIGKILL)
    job.until(lambda status: [rank["pid"] for rank in status["ranks"]] == [successor])
    os.kill(successor, signal.SIGKILL)

    job.running(generation=2)


def test_gloo_is_not_named_an_interface_whose_first_address_may_be_of_either_family(gvisor, pool):
    if socket.AF_INET6 not in [address.family for address in psutil.net_if_addrs()["lo"]]:
        pytest.skip("loopback has no IPv6 address")
    pool.env.pop("GLOO_SOCKET_IFNAME", None)
    pool.add("a")
    job = pool.submit("--min 1", "echo interface=$GLOO_SOCKET_IFNAME.")

    assert job.says(r"interface=(.*)\.")[1] == ""
