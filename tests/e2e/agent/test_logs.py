"""Ranks' output arrives whole, in order and marked, and too much of it harms nobody."""

import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from pool import IDLE, until


def peak_memory(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10
    )


def test_every_line_of_every_rank_and_attempt_is_kept(pool):
    pool.add("ab", slots=2)
    script = """
        seq -f "attempt $MUSTER_GENERATION of $RANK line %g" 10000
        touch printed.$RANK
        [ $MUSTER_GENERATION = 1 ] && exit
        until [ $(ls printed.* | wc -l) = 4 ]; do sleep 0.05; done
        exit 1
    """
    console = pool.do("run", "--min", 4, "--rank", 0, "--", "sh", "-c", script).splitlines()
    kept = pool.do("logs", 1).splitlines()

    def lines_of(rank):
        mark = f"[{'aabb'[rank]} rank {rank}]"
        return [f"{mark} attempt {n} of {rank} line {i + 1}" for n in (0, 1) for i in range(10000)]

    assert console == lines_of(0)
    assert pool.do("logs", 1, "--rank", 3).splitlines() == lines_of(3)
    assert len(kept) == 80000
    for rank in range(4):
        assert [line for line in kept if f"rank {rank}]" in line] == lines_of(rank)


def test_bytes_pass_unchanged_and_only_a_huge_line_is_split(pool):
    pool.agent("a")
    script = r"printf '\377\0\033[2J\n\ndos\r\n'; head -c 1000000 /dev/zero | tr '\0' x"
    output = pool.do("run", "--min", 1, "--", "sh", "-c", script, text=False)
    lines = [line.removeprefix(b"[a rank 0] ") for line in output.split(b"\n")]

    assert lines[:3] == [b"\xff\0\033[2J", b"", b"dos"]
    assert b"".join(lines[3:]) == b"x" * 1000000
    assert min(map(len, lines[3:-2])) >= 64 << 10


def test_a_line_end_that_arrives_in_two_parts_is_one_line_end(pool):
    pool.agent("a")
    job = pool.submit(
        "--min 1", r"printf 'zero\none\r'; until [ -e go ]; do sleep 0.05; done; printf '\ntwo\n'"
    )
    job.says("zero")
    (pool.dir / "go").touch()

    assert job.wait() == 0
    assert pool.do("logs", job.id) == "[a rank 0] zero\n[a rank 0] one\n[a rank 0] two\n"


def test_following_shows_the_past_and_then_the_rest(pool):
    pool.agent("a")
    job = pool.submit("--min 1", "echo past; until [ -e go ]; do sleep 0.05; done; echo rest")
    job.says("past")
    follower = pool.spawn("logs", "-f", job.id)
    follower.says("past")
    (pool.dir / "go").touch()

    assert follower.wait() == 0
    assert re.findall(r"\] (\w+)", follower.output()) == ["past", "rest"]


def test_a_reader_that_stalls_holds_up_nobody_and_misses_nothing(pool):
    pool.agent("a")
    script = "echo up; until [ -e go ]; do sleep 0.05; done; seq -f %0999g 20000"
    run = pool.spawn("run", "--min", 1, "--", "sh", "-c", script)
    run.says(r"\] up")
    run.signal(signal.SIGSTOP)
    (pool.dir / "go").touch()
    pool.do("wait", 1)
    run.signal(signal.SIGCONT)

    assert run.wait() == 0
    assert list(map(int, re.findall(r"\] (\d+)", run.output()))) == list(range(1, 20001))


def test_without_a_coordinator_ranks_go_on_and_the_gap_is_marked(pool):
    agent = pool.agent("a")
    flood = "yes $(printf %0999d 0) | head -c 200000000"
    job = pool.submit(
        "--min 1", f"until [ -e go ]; do sleep 0.05; done; {flood}; touch flooded; {IDLE}"
    )
    job.running()
    memory = psutil.Process(agent.pid).memory_info().rss
    pool.coordinator.signal(signal.SIGSTOP)
    (pool.dir / "go").touch()
    until((pool.dir / "flooded").exists)
    assert psutil.Process(agent.pid).memory_info().rss - memory < 64 << 20
    pool.coordinator.signal(signal.SIGCONT)
    pool.do("cancel", job.id)
    job.wait()

    logs = job.logs()
    dropped = sum(map(int, re.findall(r"muster: (\d+) bytes of output were dropped", logs)))
    assert dropped > 0
    assert dropped + 1000 * logs.count("] 000") == 200000000


@pytest.mark.slow
def test_a_flood_rotates_the_log_grows_no_memory_and_outlives_its_host(pool):
    agent = pool.agent("a")
    flood = "yes $(printf %0999d 0) | head -c 400000000"
    job = pool.submit(
        "--min 1", f"echo first; until [ -e go ]; do sleep 0.05; done; {flood}; echo last"
    )
    stalled = pool.spawn("logs", "-f", job.id)
    stalled.says("first")
    stalled.signal(signal.SIGSTOP)
    (pool.dir / "go").touch()
    assert job.wait() == 0

    assert job.status()["resets"] == 0
    if "ASAN_OPTIONS" not in pool.env:  # The sanitizer holds on to freed memory.
        assert max(peak_memory(agent), peak_memory(pool.coordinator)) < 64 << 20
    files = list((pool.dir / "state/muster/coordinator/jobs" / job.id).glob("log.*"))
    assert len(files) <= 4
    assert sum(file.stat().st_size for file in files) < 260 << 20
    agent.kill()
    pool.host_becomes("a", "lost")
    stalled.signal(signal.SIGCONT)
    late = pool.spawn("logs", job.id)
    for reader in stalled, late:
        assert reader.wait() == 0
        told = subprocess.check_output(["grep", "-v", r"\] 0000", reader.log], text=True)
        reader.log.write_text(told)
        assert re.search(r"(?s)muster: some of the log is skipped here.*\] last\n", told)
