"""--on-event hears of everything, and can hold up nothing."""

import json
import re

import pytest
from hosts_support import read_when_written
from pool import is_alive, until


def test_the_command_gets_what_muster_events_shows(pool):
    pool.start("--on-event", "cat >>heard")
    pool.agent("a")
    assert pool.submit("--min 1 --max-failures 1", "echo '$(touch pwned)'; exit 3").wait() == 3

    shown = pool.do("events", "--json")
    until(lambda: read_when_written(pool.dir / "heard") + "\n" == shown)
    kinds = {json.loads(line)["kind"] for line in shown.splitlines()}
    assert {"host_joined", "started", "reset", "failed"} <= kinds
    assert not (pool.dir / "pwned").exists()


def test_a_command_that_hangs_is_killed_and_the_next_event_follows(pool):
    script = "if mkdir first; then sleep 600 & echo $! >pid; wait; fi; cat >>heard"
    pool.start("--on-event", script, "--on-event-timeout", "3s")
    pool.agent("a")
    pid = int(read_when_written(pool.dir / "pid"))
    assert pool.submit("--min 1", "true").wait() == 0

    pool.coordinator.says("the --on-event command did not finish in 3")
    until(lambda: not is_alive(pid))
    until(lambda: '"succeeded"' in read_when_written(pool.dir / "heard"))


def test_a_failure_is_logged_with_its_last_words(pool):
    pool.start("--on-event", "echo no pager >&2; exit 4")
    pool.agent("a")

    pool.coordinator.says("the --on-event command exited with status 4: no pager")


def test_one_way_of_failing_hides_no_other_and_all_are_throttled(pool):
    script = "echo >>runs; n=$(wc -l <runs); echo way $((n < 4 ? 0 : n)) >&2; exit 4"
    pool.start("--on-event", script)
    pool.agent("a")
    pool.submit("--min 1 --max-failures 30 --blacklist-after 0 --backoff 0", "exit 1").wait()
    until(lambda: (pool.dir / "runs").exists() and (pool.dir / "runs").stat().st_size > 20)

    ways = re.findall(r"status 4: way (\d+)$", pool.coordinator.output(), re.MULTILINE)
    assert ways[:8] == ["0", "4", "5", "6", "7", "8", "9", "10"]
    assert "11" not in ways


@pytest.mark.slow
def test_a_stuck_command_stops_no_job_and_its_backlog_is_bounded(pool):
    pool.start("--on-event", "echo $$ >pid; exec sleep 600", "--on-event-timeout", "1h")
    pool.agent("a")
    pid = int(read_when_written(pool.dir / "pid"))
    job = pool.submit("--min 1 --max-failures 100000 --blacklist-after 0 --backoff 0", "exit 1")

    pool.coordinator.says("the --on-event command is 1000 events behind")
    pool.do("cancel", job.id)
    job.wait()
    assert pool.coordinator.stop() == 0
    assert int(pool.coordinator.says(r"command missed (\d+) events")[1]) > 1000
    assert not is_alive(pid)
