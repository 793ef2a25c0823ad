"""Fork servers: when they are used, when they are not, and that forked ranks are kept like any."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from pool import is_alive, until
from python_support import Training, pids_of

RANK = """
import os, signal, subprocess, sys, time
how = "forked" if "heavy" in sys.modules else "cold"
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
hidden = subprocess.Popen(["setsid", "sleep", "600"])
print("generation", os.environ["MUSTER_GENERATION"], how, "threads",
      os.environ.get("OMP_NUM_THREADS"), "hides", hidden.pid)
time.sleep(600)
"""
# On a host with a file "slow.HOST", the import lasts until that is removed.
HEAVY = """
import os, time
print(os.getpid(), file=open("server." + os.environ["MUSTER_HOST"], "w"), flush=True)
while os.path.exists("slow." + os.environ["MUSTER_HOST"]):
    time.sleep(0.02)
"""
HOW = "import sys; print('forked' if 'heavy' in sys.modules else 'cold')"


@pytest.fixture(autouse=True)
def files(pool):
    (pool.dir / "rank.py").write_text(RANK)
    (pool.dir / "heavy.py").write_text(HEAVY)
    pool.env.pop("OMP_NUM_THREADS", None)


def submit(pool, flags="--min 1"):
    return pool.submit(f"--preload heavy --blacklist-after 0 {flags}", [sys.executable, "rank.py"])


def server(pool, host):
    path = pool.dir / f"server.{host}"
    return int(until(lambda: path.exists() and path.read_text()))


def descendants(agent):
    return {child.pid for child in psutil.Process(agent.pid).children(recursive=True)}


def held(agent):
    def find():
        named = psutil.process_iter(["name"])
        return descendants(agent) & {each.pid for each in named if each.info["name"] == "rank-held"}

    return until(find)


def hidden(job, generation, how="forked"):
    return int(job.says(rf"generation {generation} {how} .* hides (\d+)")[1])


@pytest.mark.parametrize("victim", ["rank", "keeper"])
def test_the_next_rank_is_forked_ahead_and_the_last_leaves_nothing(pool, victim):
    agent = pool.agent("a")
    job = submit(pool)
    leftover, rank = hidden(job, 0), psutil.Process(job.running()["ranks"][0]["pid"])
    successors = until(lambda: held(agent) - {rank.pid})
    (rank if victim == "rank" else rank.parent()).kill()

    assert job.running(generation=1)["last_failure"]["kind"] == "signal"
    assert set(job.pids()) == successors
    assert not is_alive(leftover)
    assert is_alive(hidden(job, 1))


@pytest.mark.parametrize("ending", ["cancel", "agent killed"])
def test_nothing_outlives_the_job(pool, ending):
    agent = pool.agent("a")
    before = descendants(agent)
    job = submit(pool)
    everything = {hidden(job, 0), server(pool, "a")} | held(agent) | descendants(agent) - before

    if ending == "cancel":
        pool.do("cancel", job.id)
        job.wait()
        assert "saved" in job.logs()
    else:
        agent.kill()
        until(lambda: not any(map(is_alive, everything)))
    assert not any(map(is_alive, everything))


@pytest.mark.slow
def test_the_lease_ends_a_forked_rank_whose_agent_is_frozen(pool):
    pool.start("--host-timeout", "3s", "--lease", "4s")
    agent = pool.agent("a")
    job = submit(pool)
    leftover = hidden(job, 0)
    agent.signal(signal.SIGSTOP)

    until(lambda: not is_alive(leftover))


def test_the_job_trains_on_while_a_newcomer_imports(pool):
    pool.agent("a")
    job = submit(pool, "--min 1 --max 2 --settle 0")
    hidden(job, 0)
    (pool.dir / "slow.b").touch()
    pool.agent("b")
    server(pool, "b")
    os.kill(job.pids()[0], signal.SIGKILL)

    job.running(world=1, generation=1)
    (pool.dir / "slow.b").unlink()
    job.running(world=2, generation=2)
    job.says(r"b rank 1\] generation 2 forked")


def test_a_few_spares_are_ready_to_step_in(pool):
    pool.add("abcd")
    job = submit(pool)
    hidden(job, 0)
    ready = held(pool.agents["b"])
    held(pool.agents["c"])
    assert not (pool.dir / "server.d").exists()
    pool.agents["a"].kill()

    job.running(generation=1)
    assert set(job.pids()) == ready
    held(pool.agents["d"])


@pytest.mark.torch
@pytest.mark.in_place
def test_a_job_that_recovers_in_place_gets_a_forked_newcomer(pool):
    pool.agent("a", slots=2)
    training = Training(pool, "--min 1 --max 2 --preload muster.torch")
    status = training.steady(2)
    survivor, victim = pids_of(status)
    os.kill(victim, signal.SIGKILL)
    until(lambda: not is_alive(victim))

    kept, newcomer = pids_of(training.steady(2, after=status["generation"]))
    assert kept == survivor
    assert "RANK" not in psutil.Process(newcomer).environ()  # An exec would have shown it there.
    assert "cold" not in training.job.logs()


def test_the_imports_are_done_again_for_another_thread_count(pool):
    pool.agent("a", slots=2)
    job = submit(pool)
    job.says("generation 0 forked threads None")
    first = server(pool, "a")
    held(pool.agents["a"])
    pool.do("scale", job.id, "--max", 2)

    job.says("rank 1. generation 1 forked threads 1")
    assert server(pool, "a") != first


def test_ranks_outlive_their_server_and_it_is_replaced(pool):
    agent = pool.agent("a")
    job = submit(pool)
    leftover, first = hidden(job, 0), server(pool, "a")
    os.kill(first, signal.SIGKILL)

    job.says(r"a agent\].* start cold until .*: the fork server was killed by SIGKILL")
    agent.says(r"(?s)preloaded heavy.*preloaded heavy")
    assert is_alive(leftover) and job.status()["generation"] == 0
    os.kill(job.pids()[0], signal.SIGKILL)
    hidden(job, 1)


def test_a_rank_that_the_server_dies_over_starts_cold(pool):
    (pool.dir / "heavy.py").write_text(
        "import os, socket\nsocket.recv_fds = lambda line, *_: (line.recv(1, socket.MSG_PEEK), "
        "os._exit(3))"
    )
    result = pool.muster("run", "--slots", 2, "--preload", "heavy", "--", sys.executable, "-c", HOW)

    assert result.returncode == 0 and result.stdout.count("cold") == 2, result.stderr
    assert "reset" not in result.stderr


@pytest.mark.parametrize(
    ("module", "command", "reason"),
    [
        ("import absent", [], "importing heavy raised ModuleNotFoundError: No module named"),
        ("import sys; sys.exit(4)", [], "importing heavy raised SystemExit: 4"),
        ("import os; os.kill(os.getpid(), 9)", [], "the fork server was killed by SIGKILL"),
        (
            "import threading as t; t.Thread(target=t.Event().wait, name='poller').start()",
            [],
            "the imports started a thread (poller)",
        ),
        ("import subprocess as s; p = s.Popen(['sleep', '600'])", [], "left a process running"),
        ("import os; os.system('setsid sleep 600 &')", [], "left a daemon running"),
        ("import socket; s = socket.socket()", [], "left a network socket open"),
        ("import os; os.getenv('LOCAL_RANK')", [], "used LOCAL_RANK before it was known"),
        ("", [sys.executable, "-uI"], "cannot work under Python's -E, -I or -S"),
        ("", ["env", sys.executable], "'env' is not Python"),
    ],
)
def test_it_says_why_ranks_start_cold(pool, module, command, reason):
    (pool.dir / "heavy.py").write_text(module)
    python = command or [sys.executable]
    result = pool.muster("run", "--slots", 1, "--preload", "heavy", "--", *python, "-c", HOW)

    assert result.returncode == 0 and result.stdout.endswith("] cold\n"), result.stderr
    assert result.stderr.count(reason) == 1, result.stderr


@pytest.mark.parametrize(("call", "how"), [("", "forked"), (".cuInit(0)", "cold")])
def test_cuda_may_be_loaded_but_not_initialised(pool, call, how):
    driver = """
        static int status = 3;
        int cuInit(unsigned flags) { return status = 0; }
        int cuDeviceGetCount(int *count) { return status; }
    """
    build = "cc -shared -fPIC -Wl,-soname,libcuda.so.1 -o standin.so -x c -"
    subprocess.run(build.split(), input=driver, text=True, cwd=pool.dir, check=True)
    (pool.dir / "heavy.py").write_text(f"import ctypes; ctypes.CDLL('./standin.so'){call}")
    result = pool.muster("run", "--slots", 1, "--preload", "heavy", "--", sys.executable, "-c", HOW)

    assert result.stdout.endswith(f"] {how}\n"), result.stderr
    assert ("the imports initialised CUDA" in result.stderr) == bool(call)


def test_a_wrapper_that_sets_the_path_is_no_obstacle(pool):
    wrapper = pool.dir / "python"
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH=/opt exec {sys.executable} -B "$@"\n')
    wrapper.chmod(0o755)
    program = f"{HOW}; print(sys.path[1], sys.dont_write_bytecode)"
    output = pool.do("run", "--slots", 1, "--preload", "heavy", "--", wrapper, "-c", program)

    assert "] forked\n" in output and "] /opt True\n" in output


def test_a_missing_interpreter_fails_the_job_as_ever(pool):
    result = pool.muster("run", "--slots", 1, "--preload", "heavy", "--", "python3.0", "rank.py")

    assert result.returncode == 127 and "'python3.0' was not found" in result.stderr


@pytest.mark.parametrize("modules", ["a b", "a,", "train.py,,x", "../a", "a\n"])
def test_bad_module_names_are_refused(pool, modules):
    result = pool.muster("run", "--preload", modules, "--", sys.executable, "rank.py")

    assert result.returncode == 2 and "--preload takes names of Python modules" in result.stderr
