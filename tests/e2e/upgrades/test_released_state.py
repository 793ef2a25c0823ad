"""What a release wrote, this build reads whole and carries on with."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from pool import ROOT, Job
from released_state import describe, open_copy

FIXTURES = sorted((ROOT / "tests/fixtures").glob("state-*"))
# These depend on the present, or are explanations that a later build may word better.
UNSETTLED = {"waited_seconds", "goodput", "detail", "reason"}
MOMENTS = {"submitted_at", "started_at", "ended_at", "at", "until"}


def assert_holds(shown, released, path="", has_ended=False):
    """All that the release showed is there. Fields may have been added."""
    if isinstance(released, dict):
        has_ended |= bool(released.get("submitted_at") and released["ended_at"])
        for name in released.keys() - ({"goodput", "waited_seconds"} if has_ended else UNSETTLED):
            assert_holds(shown[name], released[name], f"{path}/{name}", has_ended)
    elif isinstance(released, list):
        assert len(shown) == len(released), path
        for index, item in enumerate(released):
            assert_holds(shown[index], item, f"{path}/{index}", has_ended)
    elif released and path.rpartition("/")[2] in MOMENTS:
        drift = datetime.fromisoformat(shown) - datetime.fromisoformat(released)
        assert abs(drift) < timedelta(seconds=1), path
    else:
        assert shown == released, path


def is_ahead(moment):
    return datetime.fromisoformat(moment) > datetime.now(UTC)


def add_gpu_host(pool):
    pool.agent("g", "--gpus", "GPU-x,GPU-y", "--label", "rack=2", slots=2)


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def fixture(request):
    return request.param


def test_there_is_a_fixture():
    assert FIXTURES


def test_everything_is_shown_as_the_release_showed_it(pool, fixture):
    released = json.loads((fixture / "shown.json").read_text())
    for status in (job["status"] for job in released["jobs"]):
        status["blacklist"] = [entry for entry in status["blacklist"] if is_ahead(entry["until"])]

    assert_holds(describe(open_copy(pool, fixture)), released)


def test_its_jobs_go_on(pool, fixture):
    open_copy(pool, fixture).add("abc", "--label", "rack=1")
    pool.agent("d", "--gpus", "0,1", slots=2)
    add_gpu_host(pool)
    running, queued, last = (Job(pool, job_id) for job_id in "456")

    running.until(lambda status: status["generation"] > 1 and status["state"] == "running")
    assert pool.host("d")["state"] == "drained"
    pool.do("cancel", "train")
    assert (queued.wait(), last.wait()) == (0, 0)
    assert queued.logs().count("hello again") == 2
    unused = str(len(json.loads((fixture / "shown.json").read_text())["jobs"]) + 1)
    assert pool.do("retry", 2).strip() == unused
    assert Job(pool, unused).wait() == 3


def test_a_job_that_ran_on_gpus_goes_on_with_them(pool):
    open_copy(pool, ROOT / "tests/fixtures/state-0.2.0")
    job, gpus = Job(pool, "8"), [["GPU-x"], ["GPU-y"]]
    assert [rank["gpus"] for rank in job.running(generation=0)["ranks"]] == gpus

    add_gpu_host(pool)
    assert [rank["gpus"] for rank in job.running(generation=1)["ranks"]] == gpus
    job.says("(?s)(sees GPU-x,GPU-y.*){4}")
