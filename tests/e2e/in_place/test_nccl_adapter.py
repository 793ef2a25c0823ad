"""The NCCL example, linked against the real libraries and run on tests/standins/nccl."""

import os
import signal

import pytest
from allreduce_support import EXAMPLES, finish, training
from pool import until
from puppets import BUILD

PROGRAM = EXAMPLES / "nccl_allreduce"
WITH_GRAPH = BUILD / "tests/ranks/nccl_graph"
STANDINS = BUILD / "tests/standins/nccl"
OLD_NCCL = f"{STANDINS}/without_revoke:{STANDINS}"
pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="built without -Dnccl")


def submit(pool, flags, program=PROGRAM, libraries=STANDINS):
    flags += " --blacklist-after 99 --max-failures 99 --backoff 0"
    flags += f" --env LD_LIBRARY_PATH={libraries}"
    return pool.submit(flags, [program, 0, 5])


def start(pool, **options):
    """Two ranks on one host, so that one has a device other than 0."""
    pool.agent("a", "--gpus", "GPU-x,GPU-y", slots=2)
    job = submit(pool, "--min 2", **options)
    training(job, 2)
    return job, job.pids()


def inject(pool, pid, fault):
    (pool.dir / f"fault-{pid}-{fault}").touch()


def endings(pool, pid):
    log = pool.dir / f"nccl-{pid}.log"
    return log.read_text().split() if log.exists() else []


def kill_while_awaited(pool, pid):
    """Kills rank 0 once rank 1 waits for it on a stream, rather than in a call to NCCL."""

    def rounds(rank):
        return {path.stem for path in pool.dir.glob(f"nccl-*/[0-9]*.{rank}")}

    os.kill(pid, signal.SIGSTOP)
    until(lambda: max(map(int, rounds(1))) > max(map(int, rounds(0))))
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("libraries", "expected"),
    [(STANDINS, ["revoked", "aborted"]), (OLD_NCCL, ["aborted"])],
    ids=["with revoke", "without"],
)
def test_a_dead_peer_ends_the_communicator(pool, libraries, expected):
    job, (killed, survivor) = start(pool, libraries=libraries)
    kill_while_awaited(pool, killed)
    training(job, 2, after=0)
    assert survivor in job.pids()
    finish(job)
    assert endings(pool, survivor) == [*expected, "destroyed"]


@pytest.mark.parametrize(
    ("libraries", "meanwhile"),
    [(STANDINS, "revoked"), (OLD_NCCL, "waiting")],
    ids=["with revoke", "without"],
)
def test_a_communicator_in_a_graph_is_freed_after_the_graph(pool, libraries, meanwhile):
    job, (killed, survivor) = start(pool, program=WITH_GRAPH, libraries=libraries)
    (pool.dir / "keep-graph").touch()
    kill_while_awaited(pool, killed)
    until((pool.dir / f"left-{survivor}").exists, job.logs)
    assert until(lambda: endings(pool, survivor)) == [meanwhile]

    (pool.dir / "keep-graph").unlink()
    training(job, 2, after=0)
    assert survivor in job.pids()
    finish(job)
    assert endings(pool, survivor) == [meanwhile, "aborted", "destroyed"]


@pytest.mark.parametrize("program", [PROGRAM, WITH_GRAPH], ids=["plain", "graph"])
def test_growth_flushes_the_communicator(pool, program):
    pool.agent("a", "--gpus", "GPU-x")
    job = submit(pool, "--min 1 --max 2 --settle 0", program)
    _, before = training(job, 1)
    pool.agent("b", "--gpus", "GPU-y")
    assert training(job, 2)[1]["a"] == before["a"]
    finish(job)
    assert endings(pool, before["a"]) == ["destroyed", "destroyed"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("id", "ncclGetUniqueId failed: unhandled system error: as the test asked"),
        ("init", "NCCL's start-up failed: unhandled system error"),
        ("start", "NCCL's start-up failed: unhandled system error"),
        ("call", "a call to NCCL failed: unhandled system error"),
        ("cuda", "a collective failed: an illegal memory access"),
    ],
)
def test_a_ranks_own_error_is_blamed_on_it_and_everyone_survives(pool, fault, message):
    job, pids = start(pool)
    inject(pool, pids[0], fault)
    is_at_start_up = fault in ("id", "init", "start")
    if is_at_start_up:
        inject(pool, pids[1], "call")
    training(job, 2, after=int(is_at_start_up))
    status = job.status()
    assert (status["last_failure"]["rank"], job.pids()) == (0, pids)
    assert message in status["last_failure"]["message"]
    finish(job)


def test_a_remote_error_spoils_no_weights_and_blacklists_nobody(pool):
    job, pids = start(pool)
    inject(pool, pids[1], "remote")
    training(job, 2, after=0)
    assert "remote process exited" in job.status()["last_failure"]["message"]
    assert (job.status()["blacklist"], job.pids()) == ([], pids)
    finish(job)


def test_a_revoked_communicator_that_cannot_be_freed_fails_one_generation(pool):
    job, pids = start(pool)
    inject(pool, pids[1], "abort")
    inject(pool, pids[1], "remote")
    training(job, 2, after=1)
    assert "freeing the last communicator failed" in job.status()["last_failure"]["message"]
    finish(job)


def test_a_rank_whose_abort_fails_is_replaced(pool):
    job, pids = start(pool)
    inject(pool, pids[1], "abort")
    inject(pool, pids[1], "call")
    training(job, 2, after=0)
    assert [pid in pids for pid in job.pids()] == [True, False]
    job.says("its abort failed: unhandled system error")
    finish(job)


def test_the_example_notices_a_wrong_sum(pool):
    job, pids = start(pool)
    inject(pool, pids[1], "corrupt")
    until(lambda: "wrong sum for weight 1" in job.logs())


def test_a_rank_without_a_gpu_is_told_what_to_do(pool):
    pool.add("a")
    job = pool.submit(f"--min 1 --max-failures 0 --env LD_LIBRARY_PATH={STANDINS}", [PROGRAM])
    assert job.wait() == 1
    assert (
        "no GPU; submit the job with --gpus-per-rank 1" in job.status()["last_failure"]["message"]
    )
