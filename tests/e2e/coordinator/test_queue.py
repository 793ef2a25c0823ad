"""Several jobs on one pool, and the record of each."""

import json

from pool import Job


def test_priority_and_then_age_decide_who_is_next(pool):
    pool.agent("a")
    blocker = pool.submit("--min 1")
    blocker.running()
    jobs = {
        name: pool.submit(f"--min 1 --priority {priority}", f"echo {name} >>order")
        for name, priority in (("low", -1), ("first", 0), ("second", 0), ("urgent", 9))
    }
    statuses = {name: job.status() for name, job in jobs.items()}
    assert [status["queue_position"] for status in statuses.values()] == [4, 2, 3, 1]
    assert statuses["urgent"]["detail"] == f"job {blocker.id} holds the slots that it needs"
    assert statuses["low"]["detail"] == f"it is behind job {jobs['urgent'].id} in the queue"
    assert jobs["low"].status()["waited_seconds"] > statuses["low"]["waited_seconds"]
    pool.do("cancel", blocker.id)

    assert jobs["low"].wait() == 0
    assert (pool.dir / "order").read_text().split() == ["urgent", "first", "second", "low"]


def test_small_jobs_do_not_starve_a_large_one_but_pass_one_that_cannot_fit(pool):
    pool.add("ab")
    pool.submit("--min 99")
    blocker = pool.submit("--min 1")
    blocker.running()
    large, small = pool.submit("--min 2"), pool.submit("--min 1")
    assert small.status()["state"] == "queued"
    pool.do("cancel", blocker.id)

    large.running()
    assert small.status()["state"] == "queued"


def test_a_preemptible_job_shrinks_for_a_queued_one_and_grows_back_for_free(pool):
    pool.add("ab", slots=2)
    elastic = pool.submit("--min 1 --max 4 --preemptible --reset-limit 0 --settle 0")
    elastic.running(world=4)
    other = pool.submit("--min 3")
    other.running()
    elastic.running(world=1)
    pool.do("cancel", other.id)

    status = elastic.running(world=4)
    assert status["resets"] == 0
    assert status["generations"][0]["cause"] == f"job {other.id} needs some of its slots"


def test_growing_back_is_free_though_the_slots_come_back_host_by_host(pool):
    pool.add("ab", slots=2)
    elastic = pool.submit("--min 1 --max 4 --preemptible --reset-limit 0 --settle 0")
    elastic.running(world=4)
    lingers = 'echo up; until [ -e "go.$MUSTER_HOST" ]; do sleep 0.02; done'
    first, second = (pool.submit(f"--min {size}", lingers) for size in (2, 1))
    elastic.running(world=1)
    for job in first, second:
        job.says("up")
    (other_host,) = set(second.hosts())
    (pool.dir / f"go.{other_host}").touch()
    elastic.until(lambda status: status["state"] == "running" and status["world_size"] > 1)
    for host in "ab":
        (pool.dir / f"go.{host}").touch()

    assert elastic.running(world=4)["resets"] == 0


def test_a_job_does_not_shrink_unless_it_may_and_that_helps(pool):
    pool.add("ab", slots=2)
    for flags, other_flags in [
        ("", "--min 1"),
        ("--preemptible", "--min 3"),
        ("--preemptible --priority 1", "--min 1"),
    ]:
        elastic = pool.submit(f"--min 2 --max 4 {flags}")
        pids = [rank["pid"] for rank in elastic.running(world=4)["ranks"]]
        other = pool.submit(other_flags)

        assert other.status()["state"] == "queued"
        assert (elastic.status()["detail"], elastic.pids()) == ("", pids)
        for job in other, elastic:
            pool.do("cancel", job.id)
            assert job.wait() == 1


def test_a_time_limit_gives_a_notice_and_fails_the_job(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --time-limit 3s", "trap 'echo saved; exit' TERM; sleep 600 & wait")

    assert job.wait() == 1
    assert job.status()["detail"] == "it reached its --time-limit of 3s"
    assert "saved" in job.logs()


def test_retry_makes_a_new_job_like_the_old(pool):
    pool.agent("a")
    job = pool.submit("--min 1 --max-failures 0 --env WORD=again", "echo $WORD; test -e mended")
    assert job.wait() == 1
    (pool.dir / "mended").touch()
    again = Job(pool, pool.do("retry", job.id).strip())

    assert again.id != job.id and again.wait() == 0
    assert "again" in again.logs()
    running = pool.submit("--min 1")
    assert "has not ended" in pool.muster("retry", running.id).stderr


def test_the_record_and_the_timeline_of_a_job(pool):
    pool.add("ab")
    program = "[ $MUSTER_GENERATION$RANK = 01 ] && exit 7; [ $MUSTER_GENERATION = 1 ] || sleep 600"
    job = pool.submit("--min 2", program)
    assert job.wait() == 0

    status = job.status()
    first, second = status["generations"]
    assert first["cause"] == "rank 1 on b exited with code 7"
    assert first["started_at"] <= first["ended_at"] <= second["started_at"] <= second["ended_at"]
    assert [(rank["host"], rank["exit_code"], rank["signal"]) for rank in first["ranks"]] == [
        ("a", None, 15),
        ("b", 7, None),
    ]
    assert all(rank["pid"] and rank["address"] == "127.0.0.1" for rank in first["ranks"])
    assert status["goodput"] is None and "@" in status["owner"]
    assert "unknown, since muster has seen no step" in pool.do("status", job.id)

    def kinds(*job_id):
        lines = pool.do("events", *job_id, "--json").splitlines()
        return [json.loads(line)["kind"] for line in lines]

    assert kinds(job.id) == ["started", "reset", "succeeded"]
    assert kinds() == ["host_joined", "host_joined", *kinds(job.id)]
    assert f"job {job.id}: reset 1: rank 1 on b" in pool.do("events")
