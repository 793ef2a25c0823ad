"""Many resets in place. SOAK_RESETS=50 gives the long run; -s shows the figures."""

import os
import random
import signal

import pytest
from python_support import Training, pids_of

RESETS = int(os.environ.get("SOAK_RESETS", "6"))
HOSTS = "abcd"
SLACK = {"descriptors": 0, "threads": 0, "memory": 4 << 20, "gpu_tensors": 0}
# Otherwise glibc keeps freed blocks of 4 MiB, now one and now another, and the resident set jumps.
# What still grows is PyTorch's flight recorder, by 30 kB a reset until it is full.
RETURNS_LARGE_BLOCKS = "--env MALLOC_MMAP_THRESHOLD_=32768"

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300 + 30 * RESETS)]


@pytest.mark.long
def test_chaos_and_killed_ranks(pool):
    pool.add(HOSTS)
    training = Training(pool, f"--min 1 --max {len(HOSTS)}")
    status = training.steady(len(HOSTS))
    first, chance = status["generation"], random.Random(1)
    while status["generation"] < first + RESETS:
        before = {rank["host"]: rank["pid"] for rank in status["ranks"]}
        victim = chance.choice(HOSTS)
        os.kill(before[victim], signal.SIGKILL)
        moves = ["--steps", 2, "--interval", "1s", "--seed", chance.randrange(1000)]
        chaos = pool.muster("chaos", "--min", len(HOSTS) - 1, *moves)
        assert chaos.returncode == 0, chaos.stderr
        status = training.steady(len(HOSTS), after=status["generation"])
        replaced = {r["host"] for r in status["ranks"] if r["pid"] != before[r["host"]]}
        assert len(replaced - {victim}) <= 1, chaos.stdout + training.job.logs()

    training.finish()
    assert "NO SURVIVING RANK" not in training.job.logs()
    print(f"{status['generation'] - first} resets under chaos")


def test_resets_leak_nothing(pool):
    pool.agent("a", slots=2)
    training = Training(pool, f"--min 2 {RETURNS_LARGE_BLOCKS}")
    status = training.steady(2)
    pids = pids_of(status)
    for reset in range(max(RESETS, 25)):
        training.order(pids[reset % 2], "raise")
        status = training.steady(2, after=status["generation"])
    assert pids_of(status) == pids

    for pid in pids:
        notes = training.notes(pid, "stepping")
        for name, slack in SLACK.items():
            early, late = (min(note[name] for note in part) for part in (notes[4:8], notes[-4:]))
            print(f"{name}: {early} early, {late} after {len(notes) - 1} resets")
            assert late <= early + slack, name
    training.finish()
