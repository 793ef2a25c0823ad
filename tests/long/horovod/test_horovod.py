"""Real Horovod 0.28.1. Every host is this machine, by one of its loopback addresses."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import without_pidfd_getfd
from hosts_support import publish
from pool import PATIENCE, ROOT, is_alive, until

BIN = Path(os.environ["MUSTER_HOROVOD_VENV"]) / "bin"
PYTHON = BIN / "python"
ELASTIC = Path(__file__).with_name("horovod_elastic_rank.py")
STATIC = Path(__file__).with_name("horovod_static_rank.py")
A, B, C, D = (f"127.0.0.{number}" for number in range(1, 5))

pytestmark = pytest.mark.timeout(600)


class Training:
    def __init__(self, pool):
        self.pool, self.dir = pool, pool.dir
        (self.dir / "steps").touch()
        # No recovery here may come from Gloo's own time-out.
        pool.env |= {"HOROVOD_GLOO_TIMEOUT_SECONDS": "3600", "OMP_NUM_THREADS": "1"}

    def list(self, *hosts):
        publish(self.dir / "hosts", "".join(f"{host}\n" for host in hosts))

    def launch(self, *hosts, flags="", **options):
        self.list(*hosts)
        discovery = "--host-discovery-script", "cat hosts"
        self.launcher = self.pool.spawn(
            "horovodrun", "-np", 1, *discovery, *flags.split(), PYTHON, ELASTIC, **options
        )

    def steps(self):
        lines = (self.dir / "steps").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def world(self, size):
        """Waits for a step of that size that is yet to be taken, and returns it by rank."""
        past = max((entry["step"] for entry in self.steps()), default=0)

        def latest():
            entries = [e for e in self.steps() if e["step"] > past and e["size"] == size]
            for step in {entry["step"] for entry in entries}:
                ranks = {e["rank"]: e for e in entries if e["step"] == step}
                if len(ranks) == size:
                    return [ranks[rank] for rank in range(size)]

        return until(latest, f"{size} ranks never stepped", patience=2 * PATIENCE)

    def kill(self, world, victim, remark=""):
        """Between steps: in mid-collective, a race of Horovod's can abort a survivor as well."""
        (self.dir / "pause").touch()
        until(lambda: all((self.dir / f"paused-{pid}").exists() for pid in world))
        os.kill(victim, signal.SIGKILL)
        until(lambda: not is_alive(victim))
        self.launcher.says(remark)
        (self.dir / "pause").unlink()

    def imported(self):
        return len(list(self.dir.glob("imported-*")))

    def check_state(self, most_repeated):
        """Every step had all its ranks' gradients, and no rank went back further than allowed."""
        reached = 0
        for entry in self.steps():
            assert entry["weight"] == pytest.approx(entry["step"]), entry
            assert reached - 1 <= entry["step"] <= reached + 1, entry
            reached = max(reached, entry["step"])
        leaders = [entry["step"] for entry in self.steps() if entry["rank"] == 0]
        assert len(leaders) - len(set(leaders)) <= most_repeated

    def finish(self, waited, most_repeated=0):
        (self.dir / "stop").touch()
        assert waited.wait() == 0
        self.check_state(most_repeated)


@pytest.fixture
def training(pool):
    return Training(pool)


def pids(world):
    return [entry["pid"] for entry in world]


def test_it_grows_without_waiting_for_imports_and_shrinks_with_its_survivors(training):
    training.launch(f"{B}:1")
    (first,) = pids(training.world(1))

    (training.dir / "slow").touch()
    training.list(f"{B}:1", f"{A}:2")
    until(lambda: training.imported() == 3)
    assert pids(training.world(1)) == [first]
    (training.dir / "slow").unlink()
    grown = training.world(3)
    assert grown[0]["pid"] == first
    names = "host", "local_rank", "local_size", "cross_rank", "cross_size"
    assert [tuple(entry[name] for name in names) for entry in grown] == [
        (B, 0, 1, 0, 2),
        (A, 0, 2, 1, 2),
        (A, 1, 2, 0, 1),
    ]

    training.list(f"{A}:2")
    assert pids(training.world(2)) == pids(grown)[1:]
    training.list(f"{A}:1")
    assert pids(training.world(1)) == [grown[1]["pid"]]
    until(lambda: not is_alive(first) and not is_alive(grown[2]["pid"]))
    training.finish(training.launcher)
    assert training.imported() == 3
    assert re.findall(r"synced (\d)", training.launcher.output()) == ["1", "3", "3", "3"]


def test_it_survives_a_killed_rank_0_and_then_a_frozen_host(training):
    training.launch(A, B, C, D)
    before = pids(training.world(4))

    training.kill(before, before[0])
    assert pids(training.world(3)) == before[1:]
    training.launcher.says(f"host {A} is excluded for the rest of the job")

    rank = psutil.Process(before[3])
    frozen = [rank.parent().parent(), rank]
    try:
        for process in frozen:
            process.suspend()
        assert pids(training.world(2)) == before[1:3]
    finally:
        for process in reversed(frozen):
            process.resume()
    training.finish(training.launcher, most_repeated=2)


def test_without_pidfd_getfd_the_survivors_come_back_after_gloos_time_out(training):
    flags = "--gloo-timeout-seconds 10"
    training.launch(A, B, C, D, flags=flags, prefix=without_pidfd_getfd.PREFIX)
    before = pids(training.world(4))

    training.kill(before, before[3], remark="add the capability SYS_PTRACE")
    assert pids(training.world(3)) == before[:3]
    training.finish(training.launcher, most_repeated=1)


def test_ctrl_c_ends_an_elastic_job_and_all_its_ranks(training):
    training.launch(A, B)
    ranks = pids(training.world(2))
    training.launcher.signal(signal.SIGINT)
    assert training.launcher.wait() != 0
    assert not any(map(is_alive, ranks))


def test_a_host_whose_rank_raised_is_blamed_and_comes_back_after_its_cooldown(training):
    training.launch(A, B, flags="--blacklist-cooldown-range 1 3")
    survivor, culprit = pids(training.world(2))

    (training.dir / f"raise-{culprit}").touch()
    assert pids(training.world(1)) == [survivor]
    training.launcher.says(rf"rank 1 on {B} exited with code 1 \(ValueError: a planted error\)")
    training.launcher.says(rf"host {B} is excluded for [23](\.\d)?s")
    back = training.world(2)
    assert back[0]["pid"] == survivor
    assert back[1]["host"] == B and back[1]["pid"] != culprit
    training.finish(training.launcher, most_repeated=1)


def test_the_reset_limit_counts_a_removal_and_ends_the_job_at_the_next_failure(training):
    training.launch(A, B, C, flags="--reset-limit 1")
    before = pids(training.world(3))
    training.list(A, B)
    assert pids(training.world(2)) == before[:2]

    os.kill(before[1], signal.SIGKILL)
    assert training.launcher.wait() == 128 + signal.SIGKILL
    assert "--reset-limit 1 allows no more resets" in training.launcher.output()
    assert not any(map(is_alive, before))
    training.check_state(most_repeated=0)


@pytest.mark.parametrize(
    ("flags", "python_flags"),
    [("", ["-I"]), ("--preload horovod.torch", [])],
    ids=["ignoring-PYTHONPATH", "preloaded"],
)
def test_a_submitted_job_takes_in_a_host_and_replaces_a_rank(training, flags, python_flags):
    pool = training.pool
    pool.agent("a")
    job = pool.submit(f"--horovod --min 1 --max 2 {flags}", [PYTHON, *python_flags, ELASTIC])
    (first,) = pids(training.world(1))
    pool.agent("b")
    old, new = pids(training.world(2))
    assert old == first

    os.kill(first, signal.SIGKILL)
    assert pids(training.world(1)) == [new]
    assert pids(training.world(2)) == job.pids()
    assert job.pids()[0] == new
    training.finish(job, most_repeated=1)


def test_a_script_that_is_not_elastic_leaves_the_same_files_as_under_horovodrun(pool):
    flags = "-np", "3", "-H", "localhost:2,127.0.0.1:1", "--output-filename"
    pool.do("horovodrun", *flags, "ours", PYTHON, STATIC, timeout=3 * PATIENCE)
    stock = [BIN / "horovodrun", "--gloo", "--gloo-timeout-seconds", "300", *flags, "theirs"]
    env = {**pool.env, "HOME": str(pool.dir)}
    subprocess.run([*stock, PYTHON, STATIC], env=env, cwd=pool.dir, check=True)

    def files(name):
        folder = pool.dir / name
        return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*")}

    assert files("ours") == files("theirs")
    assert files("ours")["rank.2/stdout"] == "[2]<stdout>:2 3 0 1 1 2\n[2]<stdout>:sum 6\n"


def test_the_example_runs_as_a_job_of_this_machine(pool):
    example = ROOT / "examples/horovod_train.py", "--steps", 20, "--step-seconds", 0
    assert "step 20 on 2 ranks" in pool.do("run", "--slots", 2, "--horovod", PYTHON, *example)
