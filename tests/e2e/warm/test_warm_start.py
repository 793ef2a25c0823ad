"""Successors: when they are held, and that a warm rank is kept like any other."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from pool import MUSTER, is_alive, until
from warm_support import Installation, await_successors, descendants, early_interpreters

RANK = """
import os, signal, subprocess, sys, time
began_at = time.monotonic()
import heavy
how = "warm" if heavy.imported_at < began_at else "cold"
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
signal.signal(signal.SIGUSR2, lambda *_: sys.exit(7))
hidden = subprocess.Popen(["setsid", "sleep", "600"])
print("generation", os.environ["MUSTER_GENERATION"], how, "pid", os.getpid(), "hides", hidden.pid,
      "threads", heavy.threads, "seeds", heavy.seed, hash("x"))
time.sleep(600)
"""
# On a host with a file "slow.HOST", the import lasts until that is removed.
HEAVY = """
import os, random, time
imported_at, threads = time.monotonic(), os.environ.get("OMP_NUM_THREADS")
seed = random.Random().random()
time.sleep(0.3)
while os.path.exists("slow." + os.environ["MUSTER_HOST"]):
    time.sleep(0.02)
"""
WRAPPER = '"$@"; echo status $?; exit 1'


@pytest.fixture
def python(pool):
    installation = Installation(pool.dir / "venv")
    installation.add({"heavy.py": HEAVY})
    (pool.dir / "rank.py").write_text(RANK)
    pool.env.pop("OMP_NUM_THREADS", None)
    return installation


def submit(pool, python, flags="--min 1", wrapper=None):
    words = ["bash", "-c", wrapper, "bash"] if wrapper else []
    return pool.submit(
        f"--blacklist-after 0 --backoff 0 {flags}", [*words, python.python, "rank.py"]
    )


def rank(job, generation, how="warm"):
    """Its pid, and that of a process that it hides."""
    return tuple(
        map(int, job.says(rf"generation {generation} {how} pid (\d+) hides (\d+)").groups())
    )


def warm_rank(pool, python, wrapper=None, flags="--min 1"):
    agent = pool.agents.get("a") or pool.agent("a")
    job = submit(pool, python, flags, wrapper)
    first, _ = rank(job, 0, "cold")
    await_successors(agent, job)
    os.kill(first, signal.SIGKILL)
    return job, *rank(job, 1)


@pytest.mark.parametrize("victim", ["rank", "keeper"])
def test_the_successor_becomes_the_rank_and_the_last_leaves_nothing(pool, python, victim):
    job, pid, leftover = warm_rank(pool, python)
    job.until(lambda status: status["ranks"][0]["pid"] == pid)
    await_successors(pool.agents["a"], job, 2)
    (successor,) = early_interpreters(pool.agents["a"])
    (psutil.Process(pid) if victim == "rank" else psutil.Process(pid).parent()).kill()

    assert rank(job, 2)[0] == successor
    assert job.status()["last_failure"]["kind"] == "signal"
    assert not is_alive(leftover)


@pytest.mark.parametrize("wrapper", [None, WRAPPER], ids=["plain", "wrapped"])
@pytest.mark.parametrize("ending", ["cancel", "agent killed"])
def test_nothing_outlives_the_job(pool, python, ending, wrapper):
    agent = pool.agent("a")
    before = descendants(agent)
    job, *_ = warm_rank(pool, python, wrapper)
    until(lambda: early_interpreters(agent))
    everything = descendants(agent) - before

    if ending == "cancel":
        pool.do("cancel", job.id)
        job.wait()
        assert job.logs().count("saved") == 1
    else:
        agent.kill()
        until(lambda: not any(map(is_alive, everything)))
    assert not any(map(is_alive, everything))


@pytest.mark.parametrize(
    ("whom", "signo", "status"),
    [
        ("rank", signal.SIGUSR2, 7),
        ("rank", signal.SIGHUP, 129),
        ("proxy", signal.SIGUSR2, 7),
        ("proxy", signal.SIGKILL, 137),
    ],
)
def test_a_wrapper_signals_and_awaits_a_warm_rank_as_its_own_child(
    pool, python, whom, signo, status
):
    job, pid, _ = warm_rank(pool, python, WRAPPER)
    (proxy,) = psutil.Process(job.pids()[0]).children()
    proxy.send_signal(signal.SIGUSR1)
    job.says("signalled")
    os.kill(pid if whom == "rank" else proxy.pid, signo)

    job.says(rf"(?s)signalled.*status {status}$")
    until(lambda: not is_alive(pid))
    assert job.logs().count("signalled") == 1


@pytest.mark.long
@pytest.mark.parametrize("whom", ["rank", "proxy"])
def test_a_warm_rank_that_saves_on_a_signal_from_outside_has_not_finished(pool, python, whom):
    job, pid, _ = warm_rank(pool, python, '"$@" && true')
    (proxy,) = psutil.Process(job.pids()[0]).children()
    os.kill(pid if whom == "rank" else proxy.pid, signal.SIGTERM)

    job.says("assumes that it saved")
    job.running(generation=2)


def test_a_warm_rank_s_failure_behind_a_pipe_is_seen(pool, python):
    job, pid, _ = warm_rank(pool, python, '"$@" | tee log')
    os.kill(pid, signal.SIGUSR2)

    assert job.running(generation=2)["last_failure"]["exit_code"] == 7


@pytest.mark.slow
def test_the_lease_ends_a_warm_rank_whose_agent_is_frozen(pool, python):
    pool.start("--host-timeout", "3s", "--lease", "4s")
    _, pid, leftover = warm_rank(pool, python, WRAPPER)
    pool.agents["a"].signal(signal.SIGSTOP)

    until(lambda: not is_alive(pid) and not is_alive(leftover))


def test_each_rank_has_generators_and_a_hash_seed_of_its_own(pool, python):
    pool.agent("a", slots=3)
    job, *_ = warm_rank(pool, python, flags="--min 3")
    until(lambda: job.logs().count(" warm pid") == 3)

    seeds = [line.split()[-2:] for line in job.logs().splitlines() if " seeds " in line]
    assert len({each for pair in seeds for each in pair}) == 2 * len(seeds) >= 8


def test_a_fault_during_the_imports_takes_over_what_is_done(pool, python):
    agent = pool.agent("a")
    job = submit(pool, python)
    first, _ = rank(job, 0, "cold")
    (pool.dir / "slow.a").touch()
    (successor,) = until(lambda: early_interpreters(agent))
    os.kill(first, signal.SIGKILL)
    job.running(generation=1)
    (pool.dir / "slow.a").unlink()

    assert rank(job, 1, r"\w+")[0] == successor


def test_the_imports_are_done_again_for_another_thread_count(pool, python):
    agent = pool.agent("a", slots=2)
    job = submit(pool, python)
    job.says("generation 0 cold .* threads None")
    await_successors(agent, job)
    pool.do("scale", job.id, "--max", 2)

    for number in 0, 1:
        job.says(f"rank {number}. generation 1 warm .* threads 1")


def test_a_successor_that_dies_is_replaced_but_not_for_ever(pool, python):
    agent = pool.agent("a")
    job = submit(pool, python)
    first, _ = rank(job, 0, "cold")
    killed = set()
    for _ in range(3):
        (successor,) = until(lambda: early_interpreters(agent) - killed)
        os.kill(successor, signal.SIGKILL)
        killed.add(successor)

    job.says(r"a agent\].* ranks restart cold on this host, because the interpreter .* has died")
    assert is_alive(first) and job.status()["generation"] == 0
    os.kill(first, signal.SIGKILL)
    rank(job, 1, "cold")


def test_a_wrapper_s_secret_stays_out_of_the_plan_that_other_hosts_get(pool, python):
    warm_rank(pool, python, 'HF_TOKEN=$(echo terces-yrev-a | rev) SHARED=in-the-open "$@"')
    links = Path(f"/proc/{pool.agents['a'].pid}/fd").iterdir()
    (file,) = (link for link in links if "muster-plan" in str(link.resolve()))
    content = file.read_bytes()
    plan = content[4 : 4 + int.from_bytes(content[:4], "little")]

    assert b"in-the-open" in plan and b"a-very-secret" not in plan


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests are already not root's")
def test_an_agent_that_is_not_root(pool):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        python = Installation(home / "venv", "/usr/bin/python3")
        python.add({"heavy.py": HEAVY})
        (home / "rank.py").write_text(RANK)
        pool.program = shutil.copy(pool.program, home)
        pool.start()
        shutil.copy(pool.token_file, home)
        subprocess.run(["chown", "-R", "65534", home], check=True)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        pool.agent(
            "a", "--state-dir", home / "state", "--token-file", home / "token", prefix=as_nobody
        )
        job, pid, _ = warm_rank(pool, python, WRAPPER, f"--min 1 --chdir {home}")

        assert psutil.Process(pid).uids().real == 65534
        assert "[muster: " not in job.logs()
        pool.agents["a"].stop()
        pool.program = MUSTER


def test_a_library_that_reads_the_size_as_it_loads_gets_the_true_one(pool, python):
    source = """char *getenv(const char *); int atoi(const char *); int size;
        __attribute__((constructor)) void load(void) { size = atoi(getenv("WORLD_SIZE")); }"""
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", pool.dir / "libsize.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    loads = "import ctypes\nsize = ctypes.c_int.in_dll(ctypes.CDLL('./libsize.so'), 'size').value"
    python.add({"heavy.py": HEAVY + loads})
    (pool.dir / "rank.py").write_text(
        "import heavy, time\nprint('size', heavy.size)\ntime.sleep(600)"
    )
    pool.add("ab")
    job = submit(pool, python, "--min 1 --max 2")
    job.says("(?s)(size 2.*){2}")
    await_successors(pool.agents["a"], job)

    pool.agents["b"].kill()

    assert job.says(r"(?s)(?:size \d.*?){2}size (\d)")[1] == "1"


def test_preload_none_adds_nothing_to_a_rank(pool):
    shown = pool.do(
        "run",
        "--slots",
        1,
        "--preload",
        "none",
        "--python-hooks",
        "off",
        "--",
        "env",
        env={"PYTHONPATH": "/opt"},
    )

    assert "] PYTHONPATH=/opt\n" in shown and "MUSTER_WARM" not in shown


def test_a_named_module_is_imported_first_though_it_is_the_user_s(pool):
    (pool.dir / "mine.py").write_text("import time\nat = time.monotonic()\nprint('mine')")
    script = "import sys, time\nprint('at', sys.modules['mine'].at)\ntime.sleep(600)"
    agent = pool.agent("a")
    job = pool.submit("--min 1 --preload mine,missing", [sys.executable, "-c", script])
    job.says(r"(?s)mine\n.*at \d")
    await_successors(agent, job)
    (successor,) = early_interpreters(agent)
    os.kill(job.pids()[0], signal.SIGKILL)

    job.says(r"(?s)(\] mine\n.*\] at \d.*){2}")
    job.until(lambda status: status["ranks"][0]["pid"] == successor)
    assert job.logs().count("--preload missing: ModuleNotFoundError") == 2


@pytest.mark.parametrize(("call", "how"), [("", "warm"), (".cuInit(0)", "cold")])
def test_cuda_may_be_loaded_but_not_initialised(pool, python, call, how):
    driver = """
        static int status = 3;
        int cuInit(unsigned flags) { return status = 0; }
        int cuDeviceGetCount(int *count) { return status; }
    """
    build = "cc -shared -fPIC -Wl,-soname,libcuda.so.1 -o libcuda.so.1 -x c -"
    subprocess.run(build.split(), input=driver, text=True, cwd=pool.dir, check=True)
    python.add({"heavy.py": f"{HEAVY}\nimport ctypes\nctypes.CDLL('./libcuda.so.1'){call}"})
    agent = pool.agent("a")
    job = submit(pool, python)
    first, _ = rank(job, 0, "cold")
    await_successors(agent, job)
    (successor,) = early_interpreters(agent)
    has_driver = any("libcuda" in each.path for each in psutil.Process(successor).memory_maps())
    os.kill(first, signal.SIGKILL)

    rank(job, 1, how)
    assert has_driver == (not call)
    assert ("because it initialises CUDA" in job.logs()) == bool(call)


def test_a_missing_interpreter_fails_the_job_as_ever(pool):
    result = pool.muster("run", "--slots", 1, "--preload", "heavy", "--", "python3.0", "rank.py")

    assert result.returncode == 127 and "'python3.0' was not found" in result.stderr


@pytest.mark.parametrize("modules", ["a b", "a,", "train.py,,x", "../a", "a\n"])
def test_bad_module_names_are_refused(pool, modules):
    result = pool.muster("run", "--preload", modules, "--", sys.executable, "rank.py")

    assert result.returncode == 2 and "--preload takes names of Python modules" in result.stderr


def test_libraries_are_not_searched_for_a_variable_that_is_set_after_the_header(pool, python):
    library, size = pool.dir / "libhuge.so", 1 << 28
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=b"void f() {}", check=True)
    os.truncate(library, size)
    loads = f"import ctypes\nctypes.CDLL({str(library)!r})\ndef work():\n    import late"
    python.add({"heavy.py": HEAVY + loads, "late.py": ""})
    (pool.dir / "rank.py").write_text(
        "import heavy, os, random, time\nrandom.seed(1)\nos.environ['PEER_AT'] = '29500'\n"
        "heavy.work()\ntime.sleep(600)"
    )
    agent = pool.agent("a")
    await_successors(agent, submit(pool, python))

    (early,) = early_interpreters(agent)
    assert psutil.Process(early).io_counters().read_chars < size
