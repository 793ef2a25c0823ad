"""Opens a state directory from tests/fixtures, and gathers all that commands show of it."""

import json
import shutil


def open_copy(pool, fixture):
    shutil.copytree(fixture / "state", pool.dir / "state/muster/coordinator")
    for agent in fixture.glob("agents/*"):
        shutil.copytree(agent, pool.dir / "state/muster" / agent.name)
    # Its hosts are awaited for as long as a test may take.
    return pool.start("--host-timeout", "1h")


def events(pool, *job):
    return [json.loads(line) for line in pool.do("events", *job, "--json").splitlines()]


def describe_job(pool, job):
    command = "wait" if job["ended_at"] else "status"
    shown = json.loads(pool.muster(command, job["id"], "--json").stdout)
    logs = pool.muster("logs", job["id"])
    return {
        "status": shown if job["ended_at"] else shown["jobs"][0],
        "stdout": logs.stdout.splitlines(),
        "stderr": logs.stderr.splitlines(),
        "events": events(pool, job["id"]),
    }


def describe(pool):
    status = pool.status()
    return {
        "hosts": status["hosts"],
        "jobs": [describe_job(pool, job) for job in status["jobs"]],
        "events": events(pool),
    }
