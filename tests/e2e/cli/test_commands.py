"""submit, wait, cancel, status and help, as scripts and people use them."""

import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from pool import IDLE, ROOT, is_alive, placed


def assert_is_recent(text):
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", text)
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    assert abs(datetime.now(UTC) - moment) < timedelta(minutes=30)


def assert_has(found, **expected):
    assert {name: found[name] for name in expected} == expected


def field_names(value):
    if isinstance(value, dict):
        return set(value) | field_names(list(value.values()))
    return set().union(*map(field_names, value)) if isinstance(value, list) else set()


@pytest.fixture
def scarred_job(pool):
    """Running on a, after its rank on b failed."""
    pool.agent("a", "--gpus", "2,4", slots=2)
    pool.agent("b", "--gpus", "GPU-1234")
    job = pool.submit(
        "--name brave --min 2 --max 3 --blacklist-after 1 --cooldown 5m:5m",
        f"[ $RANK = 2 ] || {IDLE}; echo out of luck >&2; exit 7",
    )
    job.running(generation=1)
    return job


def test_status_as_json(pool, scarred_job):
    status = pool.status()
    (a, b), (job,) = status["hosts"], status["jobs"]

    assert_has(a, name="a", address="127.0.0.1", state="ready", reason="", slots=2, slots_used=2)
    assert_has(b, name="b", slots=1, slots_used=0)
    assert_has(b["gpus"][0], id="GPU-1234", memory_total=0, memory_free=0)
    assert_has(job, id="1", name="brave", state="running", detail="", generation=1, world_size=2)
    assert_has(job, failures=1, queue_position=None, exit_code=None, ended_at=None)
    rank = job["ranks"][1]
    assert_has(rank, rank=1, local_rank=1, node_rank=0, host="a", gpus=["4"], state="running")
    assert is_alive(rank["pid"])
    failure = job["last_failure"]
    assert_has(failure, kind="exit", rank=2, host="b", exit_code=7, signal=None)
    assert failure["message"] == "out of luck"
    assert job["blacklist"][0]["host"] == "b"
    for moment in job["submitted_at"], job["started_at"], job["blacklist"][0]["until"]:
        assert_is_recent(moment)
    alone = pool.status("brave")
    assert alone["hosts"] == status["hosts"]
    assert_has(alone["jobs"][0], **{name: job[name] for name in job.keys() - {"ranks"}})
    assert placed(alone["jobs"][0]) == placed(job)

    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/commands.md").read_text()))
    assert field_names(alone) <= documented


def test_status_for_people(pool, scarred_job):
    rows = [line.split() for line in pool.do("status").splitlines()]
    assert ["a", "ready", "2/2", "2", "127.0.0.1"] in rows
    assert ["1", "brave", "running", "2", "2", "to", "3", "1", "1"] in [row[:9] for row in rows]

    details = pool.do("status", "brave")
    for words in "out of luck", "Blacklisted", "generation 1", str(scarred_job.pids()[1]):
        assert words in details


def test_a_name_is_only_text(pool):
    name = 'é "x"\n\033[2J%s'
    pool.start().do("submit", "--min", 1, "--name", name, "--", "echo", "\udcff")

    assert pool.status(name)["jobs"][0]["name"] == name
    assert "\033" not in pool.do("status") + pool.do("status", 1)


def test_submit_prints_the_id_and_wait_gives_the_status_as_often_as_asked(pool):
    pool.agent("a")
    flags = ["--min", 1, "--name", "nightly", "--max-failures", 0]
    assert pool.do("submit", *flags, "--", "sh", "-c", "echo words; exit 9") == "1\n"
    results = [pool.muster("wait", job) for job in (1, 1, "nightly")]
    assert [(result.returncode, result.stdout) for result in results] == [(9, "")] * 3
    assert_has(pool.status(1)["jobs"][0], state="failed", exit_code=9, failures=1, resets=0)
    assert_is_recent(pool.status(1)["jobs"][0]["ended_at"])

    assert pool.do("submit", *flags, "--", "true") == "2\n"
    assert pool.muster("wait", "nightly").returncode == 0
    pool.do("cancel", 2)
    assert pool.status(2)["jobs"][0]["state"] == "succeeded"


def test_the_fourth_failure_ends_a_job(pool):
    pool.add("ab")
    job = pool.submit("--min 2 --backoff 0", "exit 3")

    assert job.wait() == 3
    assert_has(job.status(), failures=4, generation=3, blacklist=[])


def test_cancel_gives_ranks_their_grace_unless_told_otherwise(pool):
    pool.agent("a")
    job = pool.submit(
        "--min 1 --grace 1h", "trap 'echo told' TERM; echo up; while :; do sleep 1; done"
    )
    job.says(r"\] up")
    pool.do("cancel", job.id)
    job.says(r"\] told")
    assert is_alive(job.pids()[0])
    pool.do("cancel", "--now", job.id)

    assert job.wait() == 1
    assert_has(job.status(), state="cancelled", failures=0, last_failure=None)
    assert pool.host("a")["slots_used"] == 0


def test_a_new_job_takes_nothing_from_an_old_one_in_the_same_state_folder(pool):
    pool.agent("a")
    old = pool.submit("--name same --min 1", "echo old $TORCHELASTIC_RUN_ID")
    assert old.wait() == 0
    old_run_id = old.says(r"old (\w+)")[1]
    pool.agents["a"].stop()
    pool.coordinator.stop()
    pool.start(listen=pool.address).agent("a")
    new = pool.submit(
        "--name same --min 1 --max-failures 0", "echo new $TORCHELASTIC_RUN_ID; exit 5"
    )

    assert new.id != old.id
    assert pool.muster("wait", "same").returncode == 5
    assert old_run_id not in new.logs()


def test_a_variable_stands_in_for_a_daemons_flag(pool):
    pool.agent("a", slots=None, env={"MUSTER_SLOTS": "5"})
    pool.agent("b", slots=2, env={"MUSTER_SLOTS": "5"})
    assert [host["slots"] for host in pool.status()["hosts"]] == [5, 2]

    result = pool.muster("coordinator", env={"MUSTER_LEASE": "long"})
    assert result.returncode == 2
    assert "MUSTER_LEASE: 'long' is not a duration" in result.stderr


def test_every_command_has_help_with_an_example(pool):
    commands = re.findall(r"^  (\w+)  +[A-Z]", pool.do("--help"), re.M)
    assert {"run", "submit", "wait", "cancel", "status", "coordinator", "agent"} <= set(commands)
    for command in commands:
        text = pool.do(command, "--help")
        assert text.startswith(f"Usage: muster {command} ")
        assert f"muster {command}" in text.partition("Example")[2]
        assert pool.do("help", command) == text
        assert pool.muster(command, "--no-such-flag").returncode == 2
    assert pool.muster().returncode == pool.muster("no-such-command").returncode == 2


def test_a_status_that_is_compressed_in_many_pieces_arrives_whole(pool):
    pool.start()
    words = [f'é"{os.urandom(20_000).hex()}' for _ in range(8)]
    for word in words:
        pool.submit("--min 1", ["echo", word])
    assert [job["command"][1] for job in pool.status()["jobs"]] == words
