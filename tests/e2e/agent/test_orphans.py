"""No descendant of a rank outlives it, however it hides and whatever ends the rank."""

import fcntl
import os
import signal

import psutil
import pytest
from pool import is_alive, until

STUBBORN = """
trap '' TERM HUP INT
[ $# = 0 ] || setsid sh stubborn.sh &
echo $$ >>pids.$MUSTER_GENERATION
exec sleep 600
"""
# The locked file stands for a GPU. One child stays in the group; another, and its own, leave it.
RANK = """
exec 9>gpu
flock -n 9 || exit 42
sh stubborn.sh &
(setsid sh stubborn.sh with-a-child &)
until [ -e finish ]; do sleep 0.05; done
"""
FLAGS = "--min 1 --grace 200ms --fatal-exit-code 42 --blacklist-after 0"


@pytest.fixture(autouse=True)
def script(pool):
    (pool.dir / "stubborn.sh").write_text(STUBBORN)


def descendants(pool, generation=0):
    path = pool.dir / f"pids.{generation}"
    until(lambda: path.exists() and path.read_text().count("\n") == 3)
    return [int(pid) for pid in path.read_text().split()]


def survivors(pids):
    return [pid for pid in pids if is_alive(pid)]


@pytest.fixture
def job(pool):
    pool.agent("a")
    job = pool.submit(FLAGS, RANK)
    job.running()
    job.descendants = descendants(pool)
    assert len({os.getsid(pid) for pid in job.descendants}) == 3
    return job


@pytest.mark.parametrize("ending", ["cancel", "success"])
def test_none_is_left_when_the_job_has_ended(pool, job, ending):
    if ending == "cancel":
        pool.do("cancel", job.id)
    else:
        (pool.dir / "finish").touch()

    assert job.wait() == (ending == "cancel")
    assert survivors(job.descendants) == []
    with (pool.dir / "gpu").open() as gpu:
        fcntl.flock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.parametrize("victim", ["rank", "keeper"])
def test_none_is_left_when_the_next_rank_starts(pool, job, victim):
    rank = psutil.Process(job.pids()[0])
    (rank if victim == "rank" else rank.parent()).kill()

    job.running(generation=1)
    assert survivors(job.descendants) == []
    assert survivors(descendants(pool, 1))


def test_none_is_left_after_the_agent_is_killed(pool, job):
    everything = [child.pid for child in psutil.Process(pool.agents["a"].pid).children(True)]
    assert set(job.descendants) < set(everything)
    pool.agents["a"].kill()

    until(lambda: not survivors(everything), lambda: f"left: {survivors(everything)}")


def test_an_agent_restarted_at_once_finds_the_gpu_free(pool, job):
    pool.agents["a"].kill()
    pool.agent("a")

    assert survivors(descendants(pool, 1))
    assert survivors(job.descendants) == []


def test_none_is_left_after_an_embedded_run_is_killed(pool):
    run = pool.spawn("run", *FLAGS.split(), "--", "sh", "-c", RANK, env={"TMPDIR": str(pool.dir)})
    descendants(pool)
    everything = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    run.signal(signal.SIGKILL)

    until(lambda: not survivors(everything), lambda: f"left: {survivors(everything)}")
    assert list(pool.dir.glob("muster-*")) == []
