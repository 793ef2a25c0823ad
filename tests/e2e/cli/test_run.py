"""`muster run`, alone and on a pool: its output, its status, and what interrupts it."""

import contextlib
import os
import pty
import re
import signal
import subprocess

import pytest
from pool import IDLE, MUSTER, PATIENCE, Job, is_alive


@pytest.fixture(params=["embedded", "pool"])
def run(request, pool):
    """The words that run a shell script as two ranks."""
    pool.env["TMPDIR"] = str(pool.dir)
    if request.param == "pool":
        pool.agent("a", slots=2)
    size = ["--min", "2", "--blacklist-after", "0"] if pool.agents else ["--slots", "2"]
    yield lambda script, *flags: ["run", *size, *flags, "--", "sh", "-c", script]
    assert list(pool.dir.glob("muster-*")) == []


def test_output_is_marked_and_keeps_its_stream(pool, run):
    result = pool.muster(*run("echo out $WORLD_SIZE; printf unfinished >&2"))

    assert result.returncode == 0
    assert sorted(re.findall(r"^\[\S+ rank (\d)\] out 2$", result.stdout, re.M)) == ["0", "1"]
    assert result.stdout.count("\n") == result.stderr.count("] unfinished\n") == 2
    assert (pool.address or "this machine alone") in result.stderr.splitlines()[0]
    assert result.stderr.endswith("job 1 succeeded: all 2 ranks exited 0\n")


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -USR2 $$", 140)])
def test_the_status_is_the_culprits_once_failures_run_out(pool, run, ending, status):
    script = f"[ $RANK = 0 ] && {IDLE}; echo attempt $MUSTER_GENERATION; {ending}"
    result = pool.muster(*run(script, "--max-failures", "2", "--backoff", "0"))

    assert result.returncode == status
    assert re.findall(r"attempt (\d)", result.stdout) == ["0", "1", "2"]
    resets = re.findall(r"^muster: reset (\d): rank 1 .*; 2 -> 2 ranks in \d", result.stderr, re.M)
    assert resets == ["1", "2"]
    assert "--max-failures" in result.stderr.splitlines()[-1]


def test_a_failure_that_does_not_recur_is_survived(pool, run):
    assert pool.muster(*run("[ $MUSTER_GENERATION = 1 ]")).returncode == 0


def test_ctrl_c_cancels_and_lets_ranks_save(pool, run):
    process = pool.spawn(*run("trap 'echo saved; exit' TERM; echo up; while :; do sleep 1; done"))
    process.says(r"(?s)\] up.*\] up")
    process.signal(signal.SIGINT)

    assert process.wait() == 1
    assert process.output().count("] saved\n") == 2
    assert process.output().endswith("job 1 was cancelled\n")


def test_a_second_ctrl_c_kills(pool, run):
    process = pool.spawn(*run(f"trap '' TERM; echo pid $$; {IDLE}", "--grace", "1h"))
    pids = [int(pid) for pid in process.says(r"(?s)pid (\d+).*pid (\d+)\n").groups()]
    process.signal(signal.SIGINT)
    process.says("press Ctrl-C again")
    assert all(map(is_alive, pids))
    process.signal(signal.SIGINT)

    assert process.wait() == 1
    assert not any(map(is_alive, pids))


def test_a_closed_stdout_cancels_the_job(pool, run):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([MUSTER, *run("exec yes $$")], env=pool.env, **pipes) as process:
        pid = int(process.stdout.readline().split()[-1])
        process.stdout.close()

        assert process.wait(PATIENCE) == 1
        assert process.stderr.read().count("cannot write to stdout") == 1
    assert not is_alive(pid)


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_it_may_be_started_without_standard_streams(pool, run, closing):
    words = run("echo out; echo error >&2; touch ran.$RANK")
    process = pool.spawn(*words, prefix=["sh", "-c", f'exec "$@" {closing}', "sh"])

    assert process.wait() == 0
    assert len(list(pool.dir.glob("ran.*"))) == 2


def test_on_a_terminal(pool, run):
    script = rf"printf '\033]0;title\007\033[2J\033[31mred\033[0m\n10%%\r99%%\rend\n'; {IDLE}"
    screen, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    argv = ["setsid", "--ctty", MUSTER, *run(script, "--rank", "0")]
    with subprocess.Popen(argv, env=pool.env, **streams) as process:
        os.close(terminal)
        shown = b""
        while b"end" not in shown:
            shown += os.read(screen, 4096)
        os.write(screen, b"\x03")
        with contextlib.suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
        os.close(screen)

    assert process.returncode == 1
    assert b"\033[31mred\033[0m" in shown
    assert re.search(rb"\] 10%\r\[\S+ rank 0\] 99%", shown)
    assert not any(part in shown for part in (b"\033]", b"\033[2J", b"rank 1]"))
    assert shown.endswith(b"job 1 was cancelled\r\n")


def final_screen(shown):
    rows, row, column = [""], 0, 0
    for up, code, text in re.findall(r"\033\[(\d*)([A-Za-z])|([\r\n]|[^\033\r\n]+)", shown):
        if code == "A":
            row -= int(up)
        elif code == "K":
            rows[row] = rows[row][:column]
        elif text == "\r":
            column = 0
        elif text == "\n":
            row += 1
            rows += [""] * (row == len(rows))
        else:
            rows[row] = rows[row][:column] + text + rows[row][column + len(text) :]
            column += len(text)
    return rows


def test_nested_progress_bars_are_redrawn_and_cannot_reach_other_lines(pool):
    inner = "".join(rf"\n\rbatch {n}\033[A\n\n\rpart {n}\033[A\033[A" for n in range(30, 0, -1))
    bars = rf"\033[9A\repoch 0{inner}\repoch 1\n\n\nend\n"
    pool.agent("a")
    job = pool.submit("--min 1", f"until [ -e go ]; do sleep 0.01; done; printf '{bars}' >&2")
    job.says("muster: started")
    (pool.dir / "go").touch()
    assert job.wait() == 0
    screen, terminal = pty.openpty()
    with subprocess.Popen([MUSTER, "logs", job.id], env=pool.env, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(screen, 4096):
                shown += data
        os.close(screen)

    started, *rows = final_screen(shown.decode())
    assert started.startswith("muster: started")
    assert rows[:4] == [f"[a rank 0] {text}" for text in ("epoch 1", "batch 1", "part 1", "end")]


def test_a_job_on_a_pool_outlives_its_terminal(pool):
    pool.agent("a")
    process = pool.spawn("run", "--min", 1, "--", "sleep", 600)
    process.says("started 1 rank")
    process.signal(signal.SIGHUP)
    process.wait()

    assert Job(pool, "1").running(generation=0)


def test_ctrl_c_cancels_a_job_that_is_still_waiting(pool):
    process = pool.start().spawn("run", "--min", 1, "--", "true")
    process.says("no agent has joined")
    process.signal(signal.SIGINT)

    assert process.wait() == 1
    assert Job(pool, "1").status()["state"] == "cancelled"


def test_an_embedded_job_that_cannot_fit_is_refused(pool):
    result = pool.muster("run", "--slots", 2, "--min", 3, "--", "true")

    assert result.returncode == 2
    assert "needs 3 ranks, and this machine has room for 2" in result.stderr


def test_twenty_embedded_jobs_at_once_keep_apart(pool):
    script = "echo $MASTER_PORT; [ $0 = 0 ] || until [ -e done ]; do sleep 0.2; done"
    runs = [pool.spawn("run", "--slots", 2, "--", "sh", "-c", script, i) for i in range(20)]
    assert runs[0].wait() == 0
    ports = [run.says(r"(?s)\] (\d+)\n.*\] (\d+)\n").groups() for run in runs[1:]]
    (pool.dir / "done").touch()

    assert all(first == second for first, second in ports)
    assert len(set(ports)) == 19
    assert [run.wait() for run in runs] == [0] * 20
    assert not any("reset" in run.output() for run in runs)
