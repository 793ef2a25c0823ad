"""The size of the state directory, and disks and pipes that stall."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from http_support import Site
from pool import IDLE, MUSTER, PATIENCE, is_alive, until

STALLED_DISK = Path(MUSTER).parents[1] / "tests/standins/libstalled_disk.so"
SKIPPED = "some of the log is skipped here"
AFTER_GO = "until [ -e go ]; do sleep 0.02; done;"


def state_of(pool):
    return pool.dir / "state/muster/coordinator"


def flood(pool, megabytes):
    script = f"echo first; yes $(printf %0999d 0) | head -c {megabytes}000000; echo last"
    job = pool.submit("--min 1", script)
    assert job.wait() == 0
    return job


def metric(site, name):
    found = re.search(rf"^muster_{re.escape(name)} (\S+)$", site.get("/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def stalling(pool, folder):
    return {
        "LD_PRELOAD": str(STALLED_DISK),
        "STALLED_DISK": str(folder),
        "STALLED_WHILE": str(pool.dir / "stalled"),
    }


@contextlib.contextmanager
def stall(pool):
    (pool.dir / "stalled").touch()
    try:
        yield
    finally:
        (pool.dir / "stalled").unlink()


def test_the_oldest_logs_go_first_and_their_readers_are_told(pool):
    site = Site(pool, "--max-state-size", "16M")
    pool.add("a")
    oldest, older, latest = (flood(pool, megabytes) for megabytes in (1, 8, 8))

    files = [file for file in state_of(pool).rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) <= 16 << 20
    assert metric(site, "state_bytes") <= metric(site, "state_limit_bytes") == 16 << 20
    assert metric(site, "logs_removed_bytes_total") > 1000000
    (gap,) = site.api(f"jobs/{oldest.id}/log")["lines"]
    assert "skipped here" in gap["text"]
    for _ in "before a restart", "after it":
        whole, cut, gone = latest.logs(), older.logs(), oldest.logs()
        assert SKIPPED not in whole and whole.count("] 000") == 8000
        assert SKIPPED in cut and "] first" not in cut and "] last" in cut
        assert SKIPPED in gone and "--max-state-size" in gone and "rank 0]" not in gone
        assert "succeeded" in pool.do("events", oldest.id)
        pool.coordinator.kill()
        pool.start("--max-state-size", "16M", listen=pool.address)


def test_a_lower_limit_holds_at_once_and_counts_folders_that_no_job_has(pool):
    pool.add("a")
    job = flood(pool, 4)
    pool.coordinator.stop()
    for file in state_of(pool).glob("journal.db*"):
        file.unlink()
    pool.start("--max-state-size", "2M")

    until(lambda: not (state_of(pool) / "jobs" / job.id / "log.0").exists())


@pytest.mark.parametrize("flags", [[], ["--max-state-size", "1T"]])
def test_logs_leave_the_journal_room_on_a_small_disk(pool, flags):
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    disk = pool.dir / "disk"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=16m none {disk} && exec "$@"'
    pool.start("--state-dir", disk, *flags, prefix=["unshare", "--mount", "sh", "-c", mount, "sh"])
    pool.add("a")
    logs = [flood(pool, 10) for _ in range(3)][-1].logs()

    assert "] last" in logs and "dropped" not in logs
    assert pool.submit("--min 1", "true").wait() == 0
    assert "cannot write" not in pool.coordinator.output()


@pytest.mark.parametrize("size, words", [("lots", "is not a size"), ("0", "at least 1MiB")])
def test_a_bad_limit_is_refused(pool, size, words):
    refused = pool.muster("coordinator", "--listen", "127.0.0.1:0", "--max-state-size", size)
    assert refused.returncode == 2 and words in refused.stderr


def test_rm_removes_only_what_has_ended_and_for_good(pool):
    pool.add("a")
    ended = [pool.submit("--min 1 --name old", "echo hello") for _ in range(3)]
    assert [job.wait() for job in ended] == [0, 0, 0]
    live = pool.submit("--min 1")

    refused = pool.muster("rm", live.id, "old", 99, 1, 2)
    assert refused.returncode == 1
    for words in "job 4 has not ended", "give an id: 1 2 3", "there is no job '99'":
        assert words in refused.stderr
    pool.do("rm", "old")
    assert {path.name for path in (state_of(pool) / "jobs").iterdir()} == {live.id}
    pool.coordinator.kill()
    pool.start(listen=pool.address)
    assert [job["id"] for job in pool.status()["jobs"]] == [live.id]
    live.running(generation=0)


def test_a_name_that_fits_several_live_jobs_is_refused_everywhere(pool):
    site = Site(pool)
    jobs = [pool.submit("--min 1 --name sweep") for _ in range(3)]
    for command, *rest in map(
        str.split,
        [
            "cancel",
            "scale --max 2",
            "signal USR1",
            "status",
            "logs",
            "events",
            "wait",
            "retry",
            "rm",
        ],
    ):
        refused = pool.muster(command, "sweep", *rest)
        assert refused.returncode == 1 and "give an id: 1 2 3" in refused.stderr, command
    assert site.get("/api/v1/jobs/sweep").status == 409
    assert [job.status()["state"] for job in jobs] == ["waiting"] * 3

    pool.do("cancel", 2), pool.do("cancel", 3)
    assert site.api("jobs/sweep")["id"] == "1"
    pool.do("cancel", "sweep")
    assert site.api("jobs/sweep")["id"] == "3"


@pytest.mark.slow
def test_a_stalled_disk_delays_no_time_out_and_no_stop_and_loses_no_line(pool):
    site = Site(pool, "--host-timeout", "3s", env=stalling(pool, state_of(pool)))
    pool.add("ab")
    job = pool.submit("--min 2", f"{AFTER_GO} seq 1000; touch printed.$RANK; {IDLE}")
    pids = {rank["host"]: rank["pid"] for rank in job.running()["ranks"]}
    host, port = site.address.split(":")
    ask = f"GET /api/v1/jobs/1/log HTTP/1.0\r\nAuthorization: Bearer {site.credential}\r\n\r\n"

    with contextlib.ExitStack() as open_sockets:
        with stall(pool):
            (pool.dir / "go").touch()
            until(lambda: len(list(pool.dir.glob("printed.*"))) == 2)
            until(lambda: metric(site, "disk_wait_seconds") > 0.5)
            # More than the coordinator keeps open, so it closes some that are waiting.
            for _ in range(80):
                reader = open_sockets.enter_context(
                    socket.create_connection((host, port), PATIENCE)
                )
                reader.sendall(ask.encode())
            pool.agents["b"].signal(signal.SIGSTOP)
            pool.host_becomes("b", "lost")
            until(lambda: not is_alive(pids["a"]))
            assert metric(site, "disk_wait_seconds") >= 2
            assert "the coordinator: the disk is slow" in pool.muster("doctor").stdout
        assert b'"lines"' in reader.makefile("rb").read()

    until(lambda: len(re.findall(r"\] \d+$", job.logs(), re.MULTILINE)) == 2000)


def test_an_agent_whose_disk_stalls_stops_its_ranks(pool):
    site = Site(pool)
    pool.agent("a", env=stalling(pool, pool.dir / "state/muster/agent-a"))
    job = pool.submit("--min 1")
    (rank,) = job.running()["ranks"]
    with stall(pool):
        pool.do("cancel", job.id)
        until(lambda: not is_alive(rank["pid"]))
        job.says("cannot write the notice file .*: its disk is slow")
        until(lambda: "a: the disk is slow" in pool.muster("doctor").stdout)
        until(lambda: metric(site, 'host_disk_wait_seconds{host="a"}') >= 1)
    assert job.wait() == 1


def test_output_that_was_not_written_is_sent_again_after_a_crash(pool):
    site = Site(pool, env=stalling(pool, state_of(pool) / "jobs"))
    pool.add("a")
    job = pool.submit("--min 1", f"{AFTER_GO} seq 1000; {IDLE}")
    job.running()
    job.says("started")
    with stall(pool):
        (pool.dir / "go").touch()
        until(lambda: metric(site, "disk_wait_seconds") > 0.5)
        pool.coordinator.kill()
    pool.start(listen=pool.address)

    job.says(r"\] 1000$")
    assert re.findall(r"\] (\d+)$", job.logs(), re.MULTILINE) == [str(n + 1) for n in range(1000)]


@contextlib.contextmanager
def unread_pipe(pool):
    """It is full. Gives a prefix that sends stderr there, and a function that reads it."""
    path = pool.dir / "pipe"
    os.mkfifo(path)
    fd = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, 4096)
    os.write(fd, b"\n" * 4096)
    text = bytearray()

    def read():
        with contextlib.suppress(BlockingIOError):
            text.extend(os.read(fd, 65536))
        return text.decode()

    try:
        yield ["sh", "-c", f'exec "$@" 2>{path}', "sh"], read
    finally:
        os.close(fd)


def reset_thrice(pool):
    job = pool.submit("--min 1 --backoff 0 --blacklist-after 0")
    for generation in range(3):
        os.kill(job.running(generation=generation)["ranks"][0]["pid"], signal.SIGKILL)
    job.running(generation=3)


def test_a_coordinator_whose_stderr_is_not_read_goes_on(pool):
    pool.add("a")
    pool.coordinator.stop()
    with unread_pipe(pool) as (prefix, read):
        pool.coordinator = pool.spawn("coordinator", "--listen", pool.address, prefix=prefix)
        until(lambda: pool.muster("status").returncode == 0)
        reset_thrice(pool)
        until(lambda: "the coordinator: stderr is blocked" in pool.muster("doctor").stdout)
        until(lambda: "listening on" in read() and read().count("job 1: ") >= 4)


def test_an_agent_whose_stderr_is_not_read_goes_on_and_can_leave(pool):
    site = Site(pool)
    with unread_pipe(pool) as (prefix, _):
        agent = pool.spawn("agent", "--name", "a", "--slots", 1, prefix=prefix)
        reset_thrice(pool)
        until(lambda: "a: stderr is blocked" in pool.muster("doctor").stdout)
        until(lambda: metric(site, 'host_stderr_wait_seconds{host="a"}') >= 1)
        agent.signal(signal.SIGTERM)
        assert agent.wait() == 0


def test_the_doctor_checks_shared_and_locked_memory(pool):
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    mount = 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"'
    cramped = ["prlimit", "--memlock=65536", "unshare", "--mount", "sh", "-c", mount, "sh"]
    pool.add("a", prefix=cramped)
    of_pool = pool.muster("doctor", "--timeout", "12s").stdout
    pool.coordinator.stop()
    alone = pool.spawn("doctor", prefix=cramped)
    alone.wait()

    for report, host in (of_pool, "a"), (alone.output(), "this machine"):
        assert re.search(rf"warning +memory +{host}: /dev/shm has only 64MiB.*--shm-size", report)
        assert re.search(rf"memory +{host}: .* 64KiB of locked memory.*ulimit -l", report)
