"""The job that every kind of installation has to run."""

import json
import os
import signal
from pathlib import Path

from machine import NOBODY
from pool import until
from warm_support import early_interpreters


def reports(pool, job, generation):
    events = map(json.loads, pool.do("events", job.id, "--json").splitlines())
    return [
        event["data"]
        for event in events
        if event["kind"] == "report" and event["generation"] == generation
    ]


def trains(pool, job, world, generation):
    """Waits until every rank has reported through libmuster, and a step has been saved."""
    job.running(world, generation)
    until(lambda: len(reports(pool, job, generation)) == world, job.logs)
    for report in reports(pool, job, generation):
        assert report["uid"] == NOBODY
        assert report["loader_variables"] == []
        assert report["has_named_module"], job.logs()
        assert (report["resumed_at"] > 0) == (generation > 0)
    until((pool.dir / "step").exists)


def run_elastic_job(machine, pool, python, upgrade):
    """It grows, and loses a host. In between, upgrade() replaces the files of its daemons."""
    script = machine.bring(Path(__file__).with_name("counting_rank.py"))
    first = pool.agent("a")
    flags = "--min 1 --max 2 --settle 0 --preload wave,muster"
    job = pool.submit(flags, [python, script])
    trains(pool, job, world=1, generation=0)
    ranks = job.pids()

    upgrade()
    assert os.readlink(f"/proc/{first.pid}/exe").endswith(" (deleted)")
    assert job.running(1, 0) and job.pids() == ranks

    second = pool.agent("b")
    trains(pool, job, world=2, generation=1)
    second.kill()
    trains(pool, job, world=1, generation=2)
    # By now even a rank that was held ahead is younger than the upgrade.
    (successor,) = until(lambda: early_interpreters(first))
    os.kill(job.pids()[0], signal.SIGKILL)
    trains(pool, job, world=1, generation=3)
    assert job.pids() == [successor]

    (pool.dir / "enough").touch()
    assert json.loads(pool.do("wait", job.id, "--json"))["results"] == ["1"]
    assert (
        pool.submit("--min 1", [python, "-c", "import muster; muster.report(cold=1)"]).wait() == 0
    )
    assert first.popen.poll() is None
