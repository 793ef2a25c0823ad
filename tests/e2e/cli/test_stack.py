"""'muster stack'."""

import json
import os
import signal

import pytest
from pool import until
from warm_support import PYTHON

# The C calls would return early if a signal came to their thread.
RANK = """
import ctypes, os, signal, threading, time

def in_c():
    print("there")
    ctypes.CDLL(None).sleep(600)

def holds_gil():
    print("there")
    ctypes.PyDLL(None).sleep(600)

def spins():
    print("there")
    while True: pass

def loads():
    time.sleep(600)

signal.signal(signal.SIGURG, lambda *_: os._exit(4))  # A scheduler's notice.
threading.Thread(target=loads, daemon=True).start()
globals()[os.environ["PLACES"].split(",")[int(os.environ["RANK"])]]()
os._exit(3)
"""


def submit(pool, places, wrapper=(), flags=""):
    (pool.dir / "rank.py").write_text(RANK)
    flags += f" --min {len(places)} --max-failures 0 --env PLACES={','.join(places)}"
    job = pool.submit(flags, [*wrapper, PYTHON, "rank.py"])
    until(lambda: job.logs().count("there") == len(places))
    return job


def places_of(pool, job):
    stacks = json.loads(pool.do("stack", job.id, "--json"))
    return [
        (fold["ranks"], fold["hosts"], fold["stack"].splitlines()[0].split()[-1])
        for fold in stacks["main_threads"]
    ]


def test_equal_stacks_are_folded_and_no_call_is_cut_short(pool):
    pool.add("ab", slots=2)
    job = submit(pool, ["in_c", "holds_gil", "in_c", "in_c"])
    expected = [([1], ["a"], "holds_gil"), ([0, 2, 3], ["a", "b"], "in_c")]

    until(lambda: places_of(pool, job) == expected, lambda: places_of(pool, job))
    shown = pool.do("stack", job.id)
    assert 'ranks 0, 2-3 on a, b:\n  File "' in shown
    assert shown.count("another thread of ranks 0-3 on a, b:") == 1 and "in loads" in shown
    assert "muster_stack" not in shown
    alone = pool.do("stack", job.id, "--rank", 1)
    assert "in holds_gil" in alone and "in_c" not in alone
    assert job.running(generation=0) and "rank.py" not in job.logs()


@pytest.mark.parametrize("wrapper", [["sh", "-c", '"$@"; exit $?', "-"], ["timeout", "600"]])
def test_python_is_found_behind_a_wrapper_and_after_a_reset(pool, wrapper):
    pool.add("ab")
    job = submit(pool, ["in_c"], wrapper)
    assert places_of(pool, job) == [([0], ["a"], "in_c")]

    pool.do("drain", "a")
    until(lambda: job.logs().count("there") == 2)
    assert places_of(pool, job) == [([0], ["b"], "in_c")]


FORKS = """
import itertools, os, subprocess, time, warnings

def count_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not (child := os.fork()):
            os._exit(0)
    os.waitpid(child, 0)
    return len(caught)

def forks():
    for count in itertools.count():
        assert count_warnings() == 0
        if count == 20:
            print("there")
        time.sleep(0.01)

subprocess.run("true", preexec_fn=os.getpid)
forks()
"""


def test_a_rank_that_forks_gets_no_warning_and_keeps_its_stack(pool):
    """Python warns from 3.12 on, for which see tests/long/pythons."""
    pool.add("a")
    job = pool.submit("--min 1 --max-failures 0", [PYTHON, "-c", FORKS])
    job.says("there")
    for _ in range(10):
        assert "in forks" in pool.do("stack", job.id)


def test_a_stopped_rank_is_left_stopped(pool):
    pool.add("ab")
    job = submit(pool, ["spins", "in_c"])
    pid = job.pids()[1]
    os.kill(pid, signal.SIGSTOP)

    said = "rank 1 on b: no stack, because its process is stopped\nrank 0 on a:\n"
    until(lambda: pool.do("stack", job.id).startswith(said))
    assert "in spins" in pool.do("stack", job.id)
    os.kill(pid, signal.SIGCONT)
    assert "in in_c" in pool.do("stack", job.id, "--rank", 1)


def test_what_has_no_stack_is_told_plainly(pool):
    pool.add("ab")
    job = pool.submit("--min 2", ["sleep", "600"])
    job.running()
    queued = pool.submit("--min 2")

    assert (
        pool.do("stack", job.id) == "ranks 0-1 on a, b: no stack, because it does not run Python\n"
    )
    for arguments, complaint in [
        ([job.id, "--rank", 2], "has no rank 2; its last is 1"),
        ([queued.id], "has no running ranks; its state is 'queued'"),
        (["nothing"], "there is no job 'nothing'"),
    ]:
        result = pool.muster("stack", *arguments)
        assert result.returncode == 1 and complaint in result.stderr


def test_without_hooks_a_rank_is_not_signalled(pool):
    pool.add("a")
    job = submit(pool, ["in_c"], flags="--python-hooks off")

    assert "its Python runs without muster's hooks" in pool.do("stack", job.id)
    assert job.running(generation=0)
