"""The steps of "Upgrading" in docs/operations.md, from the last release to this build."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pytest
from pool import MUSTER, ROOT, Job, Pool, until
from released_state import events

pytestmark = pytest.mark.timeout(600)

OLD, NEW = Path(os.environ["MUSTER_TEST_RELEASE"]), Path(MUSTER).parents[1]
HOSTS = "abc"
# Room for one rank of each job, and for a small job beside them.
CPUS, PLAIN_CPUS, IN_PLACE_CPUS = 7, 4, 2
FLAGS = "--min 2 --max 3 --settle 0 --blacklist-after 0"
PLAIN = """
trap 'exit 0' TERM
line=0
until [ -e stop ]; do echo "process $$ line $line"; line=$((line + 1)); sleep 0.1; done
"""


@contextlib.contextmanager
def using(pool: Pool, build: Path) -> Iterator[None]:
    before, pool.program = pool.program, str(build / "cli/muster")
    try:
        yield
    finally:
        pool.program = before


def install_library(pool: Pool, build: Path) -> Path:
    link, draft = pool.dir / "libmuster.so.0", pool.dir / "draft"
    draft.symlink_to(build / "client" / link.name)
    return draft.replace(link)


def state_dir(pool: Pool) -> Path:
    return pool.dir / "state/muster/coordinator"


def restart_coordinator(pool: Pool, build: Path) -> None:
    with using(pool, build):
        pool.start(listen=pool.address)
    for name in pool.agents:
        pool.host_becomes(name, "ready")


def upgrade_coordinator(pool: Pool) -> None:
    assert pool.coordinator.stop() == 0
    shutil.copytree(state_dir(pool), pool.dir / "copy")
    restart_coordinator(pool, NEW)


def upgrade_agent(pool: Pool, name: str) -> None:
    pool.host_becomes(name, "drained")
    assert pool.agents[name].stop() == 0
    with using(pool, NEW):
        agent = pool.agent(name, slots=CPUS)
    assert psutil.Process(agent.pid).exe() == os.path.realpath(MUSTER)
    pool.host_becomes(name, "drained")


def line_counts(logs: str) -> dict[int, int]:
    """By process. No line may be missing, repeated or out of order."""
    lines = defaultdict(list)
    for pid, line in re.findall(r"process (\d+) line (\d+)", logs):
        lines[int(pid)].append(int(line))
    for pid, numbers in lines.items():
        assert numbers == list(range(len(numbers))), f"process {pid}"
    return {pid: len(numbers) for pid, numbers in lines.items()}


class WatchedJob:
    """A job, and what is expected of it."""

    def __init__(self, job: Job, is_in_place: bool) -> None:
        self.job, self.is_in_place = job, is_in_place
        self.pids: dict[str, int] = {}
        self.generation = self.failures = 0
        self.events: list[Any] = []
        self.lines: dict[int, int] = {}

    def expect_reset(self, without: str = "") -> None:
        self.generation += 1
        self.pids.pop(without, None)
        if not self.is_in_place:
            self.pids.clear()

    def kill_rank(self, host: str) -> None:
        os.kill(self.pids[host], signal.SIGKILL)
        self.failures += 1
        self.expect_reset(without=host)
        if self.is_in_place:
            # Survivors do not wait for a replacement, so it may take a second reset to add it.
            self.job.until(lambda status: status["generation"] >= self.generation)
            generation = self.job.running(len(HOSTS))["generation"]
            assert generation - self.generation in (0, 1)
            self.generation = generation

    def check(self, hosts: str) -> None:
        """It runs on those hosts, and has lost nothing, as the commands of both builds show it."""
        job, pool = self.job, self.job.pool
        ranks = job.running(len(hosts), self.generation)["ranks"]
        pids = {rank["host"]: rank["pid"] for rank in ranks}
        assert sorted(pids) == list(hosts)
        assert pids.items() >= self.pids.items()
        self.pids = pids

        before = line_counts(job.logs())

        def all_have_printed_more() -> bool:
            counts = line_counts(job.logs())
            return all(counts.get(pid, 0) > before.get(pid, 0) for pid in pids.values())

        until(all_have_printed_more, job.logs)
        for build in OLD, NEW:
            with using(pool, build):
                status, timeline, lines = (
                    job.status(),
                    events(pool, job.id),
                    line_counts(job.logs()),
                )
            assert status["generation"] == status["resets"] == self.generation
            assert status["failures"] == self.failures
            assert timeline[: len(self.events)] == self.events
            assert all(lines.get(pid, 0) >= count for pid, count in self.lines.items())
            self.events, self.lines = timeline, lines


def check_commands(pool: Pool) -> None:
    for build in OLD, NEW:
        with using(pool, build):
            assert "hello" in pool.do("run", "--min", 1, "--max", 1, "--", "echo", "hello")
            # The release sends a job with this setting in a message of its own.
            assert pool.submit("--min 1 --max 1 --horovod", "exit 0").wait() == 0
            assert pool.submit("--min 1 --max 1 --max-failures 0", "exit 3").wait() == 3


def check_doctor(pool: Pool, old_hosts: str) -> None:
    versions = set()
    for build in OLD, NEW:
        with using(pool, build):
            versions.add(pool.do("--version"))
    with using(pool, NEW):
        report = pool.muster("doctor").stdout
    assert re.search(r"^\w+ +versions ", report, re.MULTILINE), report
    agrees = bool(re.search(r"^ok +versions ", report, re.MULTILINE))
    assert agrees == (len(versions) == 1 or not old_hosts), report


@pytest.fixture
def old_pool(pool: Pool) -> Pool:
    pool.program = str(OLD / "cli/muster")
    pool.add(HOSTS, slots=CPUS)
    return pool


def test_jobs_go_on_through_a_rolling_upgrade(old_pool: Pool) -> None:
    pool = old_pool
    ended = pool.submit("--min 1 --max 1", "echo from before the upgrade")
    assert ended.wait() == 0
    outcome = json.loads(pool.do("wait", ended.id, "--json"))
    rank = sys.executable, Path(__file__).with_name("lockstep_rank.py"), install_library(pool, OLD)
    plain = WatchedJob(pool.submit(f"{FLAGS} --cpus-per-rank {PLAIN_CPUS}", PLAIN), False)
    plain.check(HOSTS)
    in_place = WatchedJob(pool.submit(f"{FLAGS} --cpus-per-rank {IN_PLACE_CPUS}", rank), True)
    in_place.check(HOSTS)
    jobs = plain, in_place
    follower = pool.spawn("logs", "-f", plain.job.id)
    follower.says("line 1")

    def fail_each(host: str) -> None:
        for job in jobs:
            job.kill_rank(host)
            job.check(HOSTS)

    fail_each("b")

    upgrade_coordinator(pool)
    for job in jobs:
        job.check(HOSTS)
    check_commands(pool)
    fail_each("c")

    for index, name in enumerate(HOSTS):
        check_doctor(pool, old_hosts=HOSTS[index:])
        with using(pool, (OLD, NEW)[index % 2]):
            pool.do("drain", name)
            for job in jobs:
                job.expect_reset(without=name)
                job.check(HOSTS.replace(name, ""))
            upgrade_agent(pool, name)
            pool.do("undrain", name)
        for job in jobs:
            job.expect_reset()
            job.check(HOSTS)
        check_commands(pool)

    # The ranks that live on keep the old library, beside a replacement that has the new one.
    pool.program = MUSTER
    new_library = install_library(pool, NEW).resolve()
    assert str(new_library) not in in_place.job.logs()
    fail_each("a")
    assert in_place.job.logs().count(f"with {new_library}") == 1
    check_doctor(pool, old_hosts="")

    (pool.dir / "stop").touch()
    assert (plain.job.wait(), in_place.job.wait(), follower.wait()) == (0, 0, 0)
    assert line_counts(follower.output()) == line_counts(plain.job.logs())
    starts = re.findall(r"generation (\d+) goes on from step (\d+)", in_place.job.logs())
    steps = [step for _, step in sorted({(int(a), int(b)) for a, b in starts})]
    assert len(steps) == in_place.generation + 1
    assert steps == sorted(set(steps))
    (result,) = set(json.loads(pool.do("wait", in_place.job.id, "--json"))["results"])
    assert result > steps[-1]

    assert "from before the upgrade" in ended.logs()
    shown = json.loads(pool.do("wait", ended.id, "--json"))
    for name in "state", "exit_code", "resets", "failures", "results":
        assert shown[name] == outcome[name]


def test_draining_when_idle_spares_a_job_its_reset(old_pool: Pool) -> None:
    pool = old_pool
    plain = WatchedJob(pool.submit(f"{FLAGS} --cpus-per-rank {PLAIN_CPUS}", PLAIN), False)
    plain.check(HOSTS)
    upgrade_coordinator(pool)
    for name in HOSTS:
        pool.do("drain", name, "--when-idle")
    plain.check(HOSTS)

    (pool.dir / "stop").touch()
    assert plain.job.wait() == 0
    assert plain.job.status()["resets"] == 0
    for name in HOSTS:
        upgrade_agent(pool, name)
        pool.do("undrain", name)
    check_commands(pool)


def test_restoring_the_copy_goes_back(old_pool: Pool) -> None:
    pool = old_pool
    plain = WatchedJob(pool.submit(f"{FLAGS} --cpus-per-rank {PLAIN_CPUS}", PLAIN), False)
    plain.check(HOSTS)
    upgrade_coordinator(pool)
    plain.check(HOSTS)

    assert pool.coordinator.stop() == 0
    shutil.rmtree(state_dir(pool))
    (pool.dir / "copy").rename(state_dir(pool))
    restart_coordinator(pool, OLD)
    plain.job.running(len(HOSTS), generation=0)
    assert sorted(plain.job.pids()) == sorted(plain.pids.values())
    check_commands(pool)
    (pool.dir / "stop").touch()
    assert plain.job.wait() == 0


def test_a_job_with_an_agent_of_the_last_release_goes_back_to_the_disk(pool: Pool) -> None:
    pool.agent("a")
    with using(pool, OLD):
        pool.agent("b")
    (pool.dir / "until").write_text("2")
    (pool.dir / "disk").write_text("1")
    rank = [sys.executable, str(ROOT / "tests/e2e/support/cache_rank.py"), "restart"]
    job = pool.submit("--min 2 --checkpoint-memory 1G", rank)
    job.says("rank 1 cannot commit: this host's agent is too old")
    job.says("rank 0 committed step 2$")
    os.kill(job.pids()[0], signal.SIGKILL)
    job.says("restored step 1 from the disk, because no host has rank 1's shard")
