"""One culprit for each failed generation, with its own words and its victims."""

import signal
import subprocess
import sys

import pytest
from hosts_support import FAILS_ON_DEMAND, blacklisted, fail_on, failure_of, publish
from pool import ROOT, until

ONE_TRY = "--max-failures 0"
PEER_GONE = "echo 'RuntimeError: [gloo/transport/tcp/pair.cc] Connection closed by peer' >&2"
# Whichever cgroups the machine has, the agent finds only this folder's, at the usual place.
MOCK_CGROUP = """
mount --bind "$0/root" /sys/fs/cgroup && mount --bind "$0/cgroup" /proc/$$/cgroup &&
mount --bind "$0/mountinfo" /proc/$$/mountinfo && exec "$@"
"""


def last_failure(job, exit_code):
    assert job.wait() == exit_code, job.logs()
    return job.status()["last_failure"]


def test_an_exit_is_reported_with_its_last_lines_and_victims(pool):
    pool.add("ab", slots=2)
    job = pool.submit(f"--min 4 {ONE_TRY}", FAILS_ON_DEMAND)
    fail_on(job, "b")

    failure = last_failure(job, 7)
    assert (failure["kind"], failure["rank"], failure["host"]) == ("exit", 2, "b")
    assert (failure["exit_code"], failure["signal"]) == (7, None)
    assert (failure["message"], failure["victims"]) == ("told to fail", [0, 1, 3])
    assert "rank 2 on b exited with code 7 (told to fail)" in pool.do("status", job.id)


def test_a_traceback_is_kept_whole_and_without_what_came_before(pool):
    pool.agent("a")
    program = "print('step 1')\ndef load(): raise KeyError('shard')\nload()"
    job = pool.submit(f"--min 1 {ONE_TRY}", [sys.executable, "-c", program])

    failure = last_failure(job, 1)
    assert failure["message"].startswith("Traceback (most recent call last)")
    assert "in load" in failure["message"]
    assert failure["summary"] == "rank 0 on a exited with code 1 (KeyError: 'shard')"


def test_a_culprit_that_exits_after_its_victims_is_still_named(pool):
    pool.add("abc")
    job = pool.submit(
        "--min 1 --max 3 --blacklist-after 1 --cooldown 1h:1h",
        f"""if [ $MUSTER_HOST = b ]; then
            printf 'Traceback (most recent call last):\\n  File "x"\\nValueError: bad batch\\n' >&2
            touch raised; exec sleep 600
        fi
        [ $MUSTER_GENERATION = 0 ] || exec sleep 600
        until [ -e raised ]; do sleep 0.05; done; {PEER_GONE}; exit 1""",
    )

    status = failure_of(job, 0)
    assert (
        status["last_failure"]["summary"] == "rank 1 on b raised an error (ValueError: bad batch)"
    )
    assert (status["last_failure"]["victims"], blacklisted(status)) == ([0, 2], ["b"])


def test_victims_alone_blacklist_nobody(pool):
    pool.add("ab")
    job = pool.submit(
        "--min 2 --blacklist-after 1",
        f"[ $MUSTER_GENERATION$RANK = 00 ] || exec sleep 600; {PEER_GONE}; exit 1",
    )

    status = failure_of(job, 0)
    assert (status["failures"], status["blacklist"]) == (1, [])
    assert "having lost a peer; no rank or host shows why" in status["last_failure"]["summary"]


def test_a_rank_that_finished_too_early_is_pointed_out(pool):
    pool.add("ab")
    job = pool.submit(
        f"--min 2 {ONE_TRY}",
        f"[ $RANK = 1 ] && exit 0; until [ -e late ]; do sleep 0.05; done; {PEER_GONE}; exit 1",
    )
    job.until(lambda status: any(rank["exit_code"] == 0 for rank in status["ranks"]))
    (pool.dir / "late").touch()

    failure = last_failure(job, 1)
    assert failure["summary"].endswith("having lost a peer; rank 1 on b had exited 0")
    assert not failure["blames_host"]


def test_a_segfault_is_a_signal(pool):
    pool.agent("a")
    job = pool.submit(f"--min 1 {ONE_TRY}", "echo step 5; ulimit -c 0; kill -SEGV $$")

    failure = last_failure(job, 128 + signal.SIGSEGV)
    assert (failure["kind"], failure["signal"], failure["exit_code"]) == ("signal", 11, None)
    assert failure["summary"] == "rank 0 on a was killed by SIGSEGV, which muster did not send"
    assert failure["message"] == "step 5"


@pytest.mark.parametrize(
    ("kills", "kind", "words"),
    [
        (4, "oom", "ran out of memory, and the kernel killed it"),
        (3, "signal", "was killed by SIGKILL, which muster did not send"),
    ],
)
def test_out_of_memory_is_said_only_when_the_kernel_counted_a_kill(pool, kills, kind, words):
    unshare = ["unshare", "--mount", "--map-root-user"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("no mount namespace is to be had here")
    (pool.dir / "root").mkdir()
    publish(pool.dir / "root/memory.events", "oom 9\noom_kill 3\n")
    publish(pool.dir / "cgroup", "0::/\n")
    publish(pool.dir / "mountinfo", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
    pool.agent("a", prefix=[*unshare, "sh", "-c", MOCK_CGROUP, str(pool.dir)])
    job = pool.submit(
        f"--min 1 {ONE_TRY}", f"echo oom_kill {kills} > root/memory.events; kill -KILL $$"
    )

    failure = last_failure(job, 128 + signal.SIGKILL)
    assert (failure["kind"], failure["signal"]) == (kind, 9)
    assert failure["summary"] == f"rank 0 on a {words}"


@pytest.mark.torch
def test_the_traceback_that_pytorch_records_is_preferred_to_the_output(pool):
    pool.agent("a")
    program = """
import sys
from torch.distributed.elastic.multiprocessing.errors import record
sys.excepthook = lambda *_: print("something went wrong")
record(lambda: 1 / 0)()
"""
    job = pool.submit(f"--min 1 {ONE_TRY}", [sys.executable, "-c", program])

    message = last_failure(job, 1)["message"]
    assert message.startswith("Traceback") and message.endswith("division by zero")


@pytest.mark.torch
def test_a_ddp_rank_that_exits_is_told_from_the_peers_that_it_breaks(pool):
    pool.add("ab")
    job = pool.submit(f"--min 2 {ONE_TRY}", [sys.executable, ROOT / "bench/blame_rank.py"])
    until((pool.dir / "training-0").exists)
    publish(pool.dir / "order-0-1-backward", "exit")

    failure = last_failure(job, 3)
    assert (failure["rank"], failure["victims"]) == (1, [0])
