"""What outlives the coordinator."""

import contextlib
import os
import random
import signal
import sqlite3
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pool import Job, is_alive, placed, until

UNTIL_TOLD = "until [ -e exit-$RANK ]; do sleep 0.02; done; code=$(cat exit-$RANK); rm exit-$RANK;"


def journal_of(pool):
    return pool.dir / "state/muster/coordinator/journal.db"


def restart(pool, *flags):
    pool.coordinator.kill()
    pool.start(*flags, listen=pool.address)


def tell_to_exit(pool, rank, code):
    (pool.dir / "draft").write_text(str(code))
    (pool.dir / "draft").rename(pool.dir / f"exit-{rank}")


def test_a_restart_keeps_ranks_counts_blacklists_drains_and_the_queue(pool):
    pool.add("abcd")
    pool.do("drain", "d")
    job = pool.submit(
        "--min 2 --max 3 --blacklist-after 1 --cooldown 1h:1h", UNTIL_TOLD + "exit $code"
    )
    job.running(world=3)
    tell_to_exit(pool, 2, 7)
    before = job.running(world=2)
    queued = [pool.submit(f"--min 2 --priority {priority}") for priority in (0, 5)]

    restart(pool)
    pool.coordinator.says("listening")
    until(lambda: all(host["reason"] == "" for host in pool.status()["hosts"][:3]))
    after = job.running(world=2)

    for field in "generation", "failures", "resets":
        assert after[field] == before[field]
    assert placed(after) == placed(before)
    assert after["last_failure"]["summary"] == before["last_failure"]["summary"]
    assert [entry["host"] for entry in after["blacklist"]] == ["c"]
    assert [generation["world_size"] for generation in after["generations"]] == [3, 2]
    assert pool.host("d")["state"] == "drained"
    assert [other.status()["queue_position"] for other in queued] == [2, 1]

    tell_to_exit(pool, 1, 9)
    status = job.until(lambda status: status["failures"] == 2)
    assert status["last_failure"]["exit_code"] == 9


def test_a_failure_during_an_outage_is_counted_once(pool):
    pool.add("ab")
    job = pool.submit("--min 2", UNTIL_TOLD + "echo broke; exit $code")
    pid = job.running()["ranks"][1]["pid"]
    pool.coordinator.kill()
    tell_to_exit(pool, 1, 7)
    until(lambda: not is_alive(pid))
    pool.start(listen=pool.address)
    job.running(generation=1)
    restart(pool)

    status = job.running(generation=1)
    assert (status["failures"], status["last_failure"]["rank"]) == (1, 1)
    assert job.logs().count("[b rank 1] broke") == 1


def test_a_job_that_finishes_during_an_outage_is_not_run_again(pool):
    pool.agent("a")
    job = pool.submit("--min 1", "echo run >>runs;" + UNTIL_TOLD + "exit $code")
    pid = job.running()["ranks"][0]["pid"]
    waiter = pool.spawn("logs", "-f", job.id)
    waiter.says("started")
    pool.coordinator.kill()
    tell_to_exit(pool, 0, 0)
    until(lambda: not is_alive(pid))
    pool.start(listen=pool.address)

    assert waiter.wait() == 0
    restart(pool)
    assert job.wait() == 0
    assert (pool.dir / "runs").read_text() == "run\n"


def test_an_acknowledged_cancel_survives(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --grace 1h", "trap '' TERM; echo deaf;" + UNTIL_TOLD + "exit $code")
    job.says("deaf")
    pool.do("cancel", job.id)
    restart(pool)
    tell_to_exit(pool, 0, 0)

    assert job.wait() == 1
    assert job.status()["state"] == "cancelled"


def test_a_host_that_went_during_the_outage_is_lost_after_it(pool):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2")
    job.running(world=2)
    pool.coordinator.kill()
    pool.agents["b"].kill()
    pool.start("--host-timeout", "3s", listen=pool.address)

    assert job.running(world=1)["last_failure"]["host"] == "b"


def test_an_agent_that_leaves_during_the_outage_frees_its_job_at_once(pool):
    pool.agent("a")
    job = pool.submit("--min 1")
    job.running()
    pool.agent("b")
    pool.coordinator.kill()
    pool.agents["a"].says("lost the coordinator")
    pool.agents["a"].stop()
    pool.start(listen=pool.address)

    job.running(generation=1)
    assert job.hosts() == ["b"]


def test_a_host_that_was_told_to_forget_a_generation_never_starts_it_again(pool):
    pool.start("--host-timeout", "2s")
    pool.add("ab")
    job = pool.submit("--min 2 --blacklist-after 1 --cooldown 1h:1h")
    job.running(world=2)
    pid, agent = job.pids()[0], pool.agents["a"]
    agent.signal(signal.SIGSTOP)
    pool.coordinator.says("a is excluded")
    agent.signal(signal.SIGCONT)
    until(lambda: not is_alive(pid))

    restart(pool)
    until(lambda: pool.host("a")["reason"] == "")
    assert job.status()["state"] == "waiting"
    assert agent.output().count("in generation 0") == 1


def test_no_job_jumps_the_queue_while_hosts_dial_again(pool):
    pool.add("ab")
    running = pool.submit("--min 1")
    running.running()
    large, small = pool.submit("--min 2 --elastic-timeout 0"), pool.submit("--min 1")
    pool.agents["a"].signal(signal.SIGSTOP)
    restart(pool, "--host-timeout", "1m")
    until(lambda: pool.agents["b"].output().count("joined") == 2)
    assert small.status()["state"] == "queued"
    assert "out of touch" in pool.muster("signal", running.id, "USR1").stderr
    pool.agents["a"].signal(signal.SIGCONT)
    pool.do("cancel", running.id)

    large.running()
    assert running.logs().count("started") == 1


def test_running_jobs_outlast_a_discovery_that_fails_at_the_restart(pool):
    hosts = pool.dir / "hosts"
    hosts.write_text("a\n")
    pool.start("--discovery", f"file:{hosts}")
    pool.agent("a")
    job = pool.submit("--min 1")
    pids = [rank["pid"] for rank in job.running()["ranks"]]
    hosts.unlink()
    restart(pool, "--discovery", f"file:{hosts}")

    pool.coordinator.says("discovery failed")
    assert job.running(generation=0) and job.pids() == pids


def test_no_line_is_lost_or_repeated_across_restarts(pool):
    pool.agent("a")
    job = pool.submit("--min 1", "i=0; until [ -e done ]; do echo $((i += 1)); sleep 0.002; done")
    for _ in range(5):
        seen = len(job.logs())
        until(lambda seen=seen: len(job.logs()) > seen)
        restart(pool)
    (pool.dir / "done").touch()

    assert job.wait() == 0
    numbers = [int(line.split()[-1]) for line in pool.do("logs", job.id).splitlines()]
    assert numbers == list(range(1, len(numbers) + 1))


@contextlib.contextmanager
def killing_the_coordinator(pool, seed, times=None):
    """Yields a list that has an entry for each restart."""
    moments, is_over, restarts = random.Random(seed), threading.Event(), []

    def work():
        while len(restarts) != times and not is_over.wait(moments.uniform(0, 0.4)):
            restart(pool, "--host-timeout", "1m")
            restarts.append(True)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield restarts
    finally:
        is_over.set()
        thread.join()


@pytest.mark.slow
def test_every_acknowledged_job_runs_exactly_once(pool):
    pool.start("--host-timeout", "1m")
    pool.add("ab", slots=2)
    acknowledged = {}
    with killing_the_coordinator(pool, seed=1) as restarts:
        for attempt in range(100_000):
            result = pool.muster("submit", "--min", 1, "--", "sh", "-c", f"echo {attempt} >>runs")
            if result.returncode == 0:
                acknowledged[attempt] = result.stdout.strip()
            if len(acknowledged) >= 200 and len(restarts) >= 10:
                break

    until(lambda: all(job["state"] == "succeeded" for job in pool.status()["jobs"]))
    assert len(set(acknowledged.values())) == len(acknowledged)
    assert sorted(map(int, (pool.dir / "runs").read_text().split())) == list(acknowledged)


@pytest.mark.torch
def test_training_does_not_notice_twenty_restarts(pool):
    pool.start("--host-timeout", "1m")
    pool.add("ab")
    job = pool.submit("--min 2", [sys.executable, Path(__file__).with_name("journal_rank.py")])
    progress = pool.dir / "progress"

    def takes_another_step():
        before = until(lambda: progress.exists() and progress.stat().st_size)
        # Twice, so that one whole step, with its new_group(), lies within the call.
        for _ in range(2):
            before = until(lambda size=before: (now := progress.stat().st_size) > size and now)

    takes_another_step()
    pids = job.pids()
    moments = random.Random(2)
    for _ in range(20):
        threading.Event().wait(moments.uniform(0, 0.3))
        pool.coordinator.kill()
        takes_another_step()
        pool.start("--host-timeout", "1m", listen=pool.address)
        takes_another_step()
    (pool.dir / "done").touch()

    assert job.wait() == 0
    assert (job.pids(), job.status()["generation"]) == (pids, 0)
    steps = [int(line.split()[-1]) for line in pool.do("logs", job.id, "--rank", 0).splitlines()]
    assert steps == list(range(1, progress.stat().st_size + 1))


def test_a_second_coordinator_is_refused_and_the_journal_is_private(pool):
    pool.start()
    second = pool.muster("coordinator", "--listen", "127.0.0.1:0")

    assert second.returncode == 1
    assert "another coordinator is already using" in second.stderr
    pool.submit("--min 1 --env A_SECRET=1")
    files = list(journal_of(pool).parent.glob("journal.db*"))
    assert len(files) == 2
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def change(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(sql)


def scribble(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 8192)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda path: path.write_text("notes\n" * 100), "is damaged"),
        (lambda path: path.write_text(""), "is damaged"),
        (scribble, "is damaged"),
        (lambda path: change(path, "UPDATE job_states SET state = '{}'"), "is damaged"),
        (lambda path: change(path, "PRAGMA user_version = 99"), "format 99, from a newer muster"),
        (lambda path: change(path, "PRAGMA application_id = 1"), "other program's database"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused_and_left_alone(pool, harm, words):
    pool.start().submit("--min 1")
    pool.coordinator.stop()
    harm(journal_of(pool))
    before = journal_of(pool).read_bytes()

    result = pool.muster("coordinator", "--listen", "127.0.0.1:0")
    assert result.returncode == 1
    assert str(journal_of(pool)) in result.stderr and words in result.stderr
    assert journal_of(pool).read_bytes() == before


def test_a_full_disk_refuses_new_jobs_and_leaves_running_ones_alone(pool):
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    disk = pool.dir / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=1m none {disk} && exec "$@"'
    pool.start("--state-dir", disk, prefix=["unshare", "--mount", "sh", "-c", mount, "sh"])
    pool.add("ab")
    job = pool.submit("--min 1", UNTIL_TOLD + "seq 5000; exit $code")
    job.running()
    filler = Path(f"/proc/{pool.coordinator.pid}/root{disk}/filler")
    with pytest.raises(OSError), filler.open("wb", buffering=0) as file:
        for _ in range(1024):
            file.write(bytes(4096))

    refused = pool.muster("submit", "--min", 1, "--", "touch", "ran")
    assert refused.returncode == 1 and "was not submitted" in refused.stderr
    assert "full" in refused.stderr
    tell_to_exit(pool, 0, 3)
    job.running(generation=1)
    assert [other["id"] for other in pool.status()["jobs"]] == [job.id]

    os.unlink(filler)
    assert Job(pool, pool.do("submit", "--min", 1, "--", "true").strip()).wait() == 0
    assert pool.status()["journal_failure"] == ""
    tell_to_exit(pool, 0, 0)
    assert job.wait() == 0
    assert "bytes of output were dropped" in job.logs()
    assert not (pool.dir / "ran").exists()
