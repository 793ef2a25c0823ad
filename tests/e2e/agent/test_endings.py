"""Python's hooks see how it ends, where an exit 0 of the rank would hide that."""

import os
import signal
import sys

import pytest
from pool import until
from puppets import BUILD

SAVER = """
import os, signal, sys, time
if os.environ["MUSTER_GENERATION"] != "0":
    sys.exit()
heard = []
def hear(*_):
    heard.append(1)
for number in signal.SIGTERM, signal.SIGUSR1:
    assert signal.signal(number, hear) == signal.SIG_DFL and signal.getsignal(number) is hear
assert signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_IGN)
try:
    with open("new", "w") as file:
        file.write(str(os.getpid()))
    os.rename("new", "pid")
    while not heard:
        time.sleep(0.01)
except KeyboardInterrupt:
    pass
"""
# The keeper has to find the pipeline, for which it looks at every fourth of its age.
LASTING = "import os, signal, time; time.sleep(0.3)"


def submit(pool, script, flags=""):
    (pool.dir / "saver.py").write_text(SAVER)
    pool.agent("a")
    script = script.replace("PYTHON", sys.executable)
    return pool.submit(f"--min 1 --max-failures 0 {flags}", ["bash", "-c", script])


@pytest.mark.parametrize(
    ("signo", "script", "grace"),
    [
        (signal.SIGTERM, "exec PYTHON saver.py", "1ms"),
        (signal.SIGINT, "PYTHON saver.py | cat; sleep 0.01", "1ms"),
        (signal.SIGUSR1, "PYTHON saver.py & wait", "1h"),
    ],
)
def test_an_exit_0_after_a_signal_to_the_rank_alone_is_no_success(pool, signo, script, grace):
    job = submit(pool, script, f"--grace {grace}")
    until((pool.dir / "pid").exists)
    os.kill(int((pool.dir / "pid").read_text()), signo)

    assert (job.wait(), job.status()["generation"]) == (0, 1)
    assert "assumes that it saved and did not finish" in job.logs()


@pytest.mark.parametrize(
    "script",
    [
        "PYTHON saver.py & until [ -e pid ]; do sleep 0.01; done; kill $!; wait $!",
        "(until [ -e pid ]; do sleep 0.01; done; kill -INT $$; sleep 600) & exec PYTHON saver.py",
        "exec PYTHON -c 'import signal as s; s.signal(15, print); s.raise_signal(15)'",
    ],
    ids=["wrapper", "child", "itself"],
)
def test_a_rank_that_signals_itself_has_finished(pool, script):
    job = submit(pool, script)

    assert (job.wait(), job.status()["generation"]) == (0, 0)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("PYTHON -c 1/0 2>&1 | tee log", 1),
        ("timeout 1h PYTHON -c 'exit(3)' | cat; echo done", 3),
        ("PYTHON -c 1/0 | tee log; PYTHON -c pass | tee log", 0),
        ("{ PYTHON -c 1/0 || true; } | tee log", 0),
        ("version=$(PYTHON -c 1/0); PYTHON -c 1/0 || true", 0),
        ("PYTHON -c 'while 1: print()' | head -1", 0),
        ("PYTHON -c 'import os; os._exit(4)' | tee log", 4),
        (f"PYTHON -c '{LASTING}; os._exit(0)' | tee log", 0),
        (f"PYTHON -c '{LASTING}; import posix; posix._exit(0)' | tee log", 0),
        (f"timeout 99 PYTHON -c '{LASTING}; os.kill(os.getpid(), 9)' | tee log", 1),
        (f"PYTHON -c '{LASTING}; os.kill(os.getpid(), 9)' | tee log; sleep 1 | tee log", 0),
        pytest.param(
            f"PYTHON -c '{LASTING}; os.kill(os.getpid(), 9) if os.fork() else time.sleep(5)' | tee",
            1,
            marks=pytest.mark.slow,
        ),
        (f'PYTHON -c \'{LASTING}; os.execlp("true", "true")\' | tee log', 0),
        (f"PYTHON -c '{LASTING}; os.kill(os.getpid(), 9)' | tee log", 1),
        (f"PYTHON -c '{LASTING}; os.abort()' | tee log; PYTHON -c pass | tee log", 0),
        (
            f"PYTHON -c '{LASTING}; signal.signal(13, signal.SIG_DFL)\nwhile 1: print()' | head -1",
            0,
        ),
    ],
    ids=[
        "raised",
        "exited",
        "retried",
        "allowed",
        "not-piped",
        "broken-pipe",
        "_exit",
        "_exit-0",
        "posix",
        "killed-behind-wrapper",
        "killed-in-an-earlier-pipeline",
        "killed-and-outlived",
        "exec",
        "killed",
        "killed-and-retried",
        "sigpipe",
    ],
)
def test_a_failure_behind_a_pipe_is_seen_without_tracing(pool, script, status):
    pool.env["LD_PRELOAD"] = str(BUILD / "tests/standins/libno_ptrace.so")

    assert submit(pool, script).wait() == status
