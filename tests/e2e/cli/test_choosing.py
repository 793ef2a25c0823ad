"""Part of a log, part of the status, and several jobs at once."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from pool import IDLE

RANKS_LINE = re.compile(r"^(?:(\S+) )?\[a rank \d\] (.*)$", re.MULTILINE)


def said(text):
    return [line for _, line in RANKS_LINE.findall(text)]


def after(name):
    return f"until [ -e {name} ]; do sleep 0.01; done"


def let_begin(job):
    """Only after muster's own line, which counts as one too."""
    job.says("muster: started")
    (job.pool.dir / "begin").touch()


def test_tail_gives_the_end_of_what_logs_would(pool):
    # Small files, so that the log has many and a search must go back past the last.
    pool.start("--max-state-size", "64M")
    pool.agent("a", slots=2)
    job = pool.submit(
        "--min 2 --max 2",
        f"if [ $RANK = 0 ]; then {after('begin')}; printf 'one\\ntwo\\nthree\\n'; "
        f"else {after('late')}; seq 900000; fi",
    )
    let_begin(job)
    job.says("three")
    (pool.dir / "late").touch()
    assert job.wait() == 0
    assert len(list(pool.dir.glob("**/jobs/1/log.*"))) > 1

    assert said(job.logs("--tail", 3)) == ["899998", "899999", "900000"]
    assert said(job.logs("--tail", 2, "--rank", 0)) == ["two", "three"]
    assert said(job.logs("--tail", 0)) == []
    assert job.logs("--tail", 100, "--rank", 0) == job.logs("--rank", 0)
    assert "skipped" not in job.logs("-n", 1)


def test_tail_then_follows(pool):
    pool.agent("a")
    job = pool.submit("--min 1", f"{after('begin')}; seq 5; {after('go')}; echo 6")
    let_begin(job)
    job.says("] 5$")
    follower = pool.spawn("logs", "-f", "--tail", "2", job.id)
    follower.says("] 5\n")
    (pool.dir / "go").touch()
    assert follower.wait() == 0
    assert said(follower.output()) == ["4", "5", "6"]


def test_timestamps_and_since(pool):
    pool.agent("a")
    job = pool.submit("--min 1", f"echo old; {after('go')}; sleep 0.01; echo new")
    job.says("old$")
    (pool.dir / "go").touch()
    assert job.wait() == 0
    stamped = job.logs("--timestamps")
    (old, _), (new, _) = RANKS_LINE.findall(stamped)
    moment = datetime.fromisoformat(new)
    assert old < new
    assert abs(datetime.now(UTC) - moment) < timedelta(minutes=30)
    assert re.search(r"^\S+Z muster: started", stamped, re.MULTILINE)

    assert said(job.logs("--since", new)) == ["new"]
    assert said(job.logs("--since", new, "--tail", 5)) == ["new"]
    assert said(job.logs("--since", "1h")) == ["old", "new"]
    assert said(job.logs("--since", "2001-01-01")) == ["old", "new"]
    # The reader's own time zone, here three hours ahead.
    for hours, expected in (2, ["old", "new"]), (4, []):
        local = f"{moment + timedelta(hours=hours):%Y-%m-%d %H:%M}"
        assert said(pool.do("logs", job.id, "--since", local, env={"TZ": "ABC-3"})) == expected


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["logs", "1", "--since", "yesterday"], "such as 10m"),
        (["status", "--state", "running,dead"], "'dead' is not a state of jobs (queued,"),
        (["status", "1", "--state", "running"], "either a job"),
    ],
)
def test_a_bad_choice_is_refused(pool, words, remedy):
    result = pool.muster(*words)
    assert result.returncode == 2
    assert remedy in result.stderr


def test_status_keeps_failed_jobs_in_view_and_filters(pool):
    pool.agent("a", "--label", "rack=north", slots=4)
    pool.agent("b")
    pool.do("drain", "b")
    pool.submit("--name broken --max 1 --max-failures 0", "exit 3").wait()
    fine = [pool.submit(f"--name fine{n} --max 1", "true").id for n in range(11)]
    pool.do("wait", *fine)

    def names(*flags):
        return re.findall(r"^(?:\d+ +)?([a-z]\w*) ", pool.do("status", *flags), re.MULTILINE)

    assert names() == ["a", "b", "broken", *(f"fine{n}" for n in range(1, 11))]
    assert "fine0" in names("--all")
    assert names("--state", "failed,drained") == ["b", "broken"]
    assert len(names("--state", "succeeded")) == 11
    assert names("--search", "NORTH") == ["a"]
    assert pool.do("status", "--state", "failed", "--search", "fine") == "No host or job matches.\n"
    chosen = json.loads(pool.do("status", "--json", "--state", "failed", "--state", "lost"))
    assert ([job["name"] for job in chosen["jobs"]], chosen["hosts"]) == (["broken"], [])


def test_wait_and_cancel_take_several_jobs(pool):
    pool.agent("a", slots=4)
    scripts = "true", "exit 5", IDLE, IDLE
    good, bad, *idle = (pool.submit("--max 1 --max-failures 0", each).id for each in scripts)

    mistyped = pool.muster("wait", idle[0], "nobody")
    assert (mistyped.returncode, "no job 'nobody'" in mistyped.stderr) == (1, True)
    assert pool.muster("cancel", idle[0], "nobody", idle[1]).returncode == 1
    waited = pool.muster("wait", "--json", good, bad, *idle)
    assert waited.returncode == 5
    states = [json.loads(line)["state"] for line in waited.stdout.splitlines()]
    assert states == ["succeeded", "failed", "cancelled", "cancelled"]
