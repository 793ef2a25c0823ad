"""Builds of different ages work together, or say clearly why they cannot."""

import contextlib
import errno
import json
import os
import socket
import sys
import uuid

import psutil
import pytest
from pool import PATIENCE
from rewriter import (
    GREETING,
    HELLO,
    JOB_REPORT,
    STRICT_SUBMIT,
    SUBMIT,
    UNKNOWN,
    changing,
    field,
    fields,
    frame,
    rewriter,
    without,
)

PROTOCOL, VERSION, KNOWN_SETTINGS = 1, 2, 20
SPEC, SPEC_NAME, SPEC_NO_PRELOAD = 2, 5, 90
FOLDED_PIDS = 17
NEWS = field(UNKNOWN, b"news")


def with_new_fields(message):
    return [b"".join(field(number, body + NEWS) for number, body, _ in fields(message)) + NEWS]


def with_new_kinds(message):
    return [*with_new_fields(message), NEWS]


def test_unknown_fields_and_kinds_are_ignored(pool):
    pool.start()
    with (
        rewriter(pool, with_new_kinds, with_new_kinds) as for_agent,
        rewriter(pool, with_new_fields, lambda said: [NEWS, *with_new_kinds(said)]) as for_command,
    ):
        pool.agent("a", env=for_agent)
        script = "echo generation $MUSTER_GENERATION; [ $MUSTER_GENERATION = 1 ]"
        shown = pool.do("run", "--min", 1, "--", "sh", "-c", script, env=for_command)

        assert "generation 0" in shown
        assert "generation 1" in shown
        assert "lost the coordinator" not in pool.agents["a"].output()


def test_a_strict_submit_is_taken_as_a_submit(pool):
    def as_strict(message):
        return [
            b"".join(
                field(STRICT_SUBMIT, field(1, body)) if number == SUBMIT else whole
                for number, body, whole in fields(message)
            )
        ]

    pool.agent("a")
    with rewriter(pool, as_strict) as env:
        assert "ran" in pool.do("run", "--min", 1, "--", "echo", "ran", env=env)


def test_ranks_that_are_alike_are_reported_as_one(pool):
    numbers = set()

    def note_fields(report):
        numbers.update(number for number, _, _ in fields(report))
        return report

    pool.start()
    with rewriter(pool, changing([JOB_REPORT], note_fields)) as env:
        pool.agent("a", slots=4, env=env)
        job = pool.submit("--min 4 --blacklist-after 0", ["sleep", "600"])
        job.running(world=4)
        pids = job.pids()
        assert [psutil.Process(pid).environ()["RANK"] for pid in pids] == list("0123")

        psutil.Process(pids[2]).kill()
        assert job.running(generation=1)["last_failure"]["rank"] == 2
    assert FOLDED_PIDS in numbers


@pytest.mark.parametrize(
    ("command", "part", "peer"), [("agent", HELLO, "an agent"), ("status", GREETING, "a command")]
)
def test_another_protocol_is_refused_with_both_versions(pool, command, part, peer):
    pool.start()
    own = pool.do("--version").strip()
    newer = changing([part], lambda said: said + field(PROTOCOL, 2) + field(VERSION, b"9.0.0"))
    with rewriter(pool, newer) as env:
        result = pool.muster(command, env=env)

    assert result.returncode == 1
    assert f"is {own} and cannot work with {peer} of muster 9.0.0; upgrade" in result.stderr


@pytest.mark.parametrize(
    ("newer", "words"),
    [
        (lambda message: [without(GREETING, message)], "names no version; upgrade it"),
        (
            lambda message: [without(SUBMIT, message) + NEWS],
            "does not know that request; upgrade it",
        ),
        (changing([SUBMIT, SPEC], lambda spec: spec + NEWS), "the job has a setting that the"),
    ],
    ids=["no version", "request", "setting"],
)
def test_what_the_coordinator_cannot_honour_is_refused(pool, newer, words):
    pool.start()
    with rewriter(pool, newer) as env:
        result = pool.muster("submit", "--min", 1, "--", "true", env=env)

    assert result.returncode == 1
    assert words in result.stderr
    assert pool.status()["jobs"] == []


def test_a_job_keeps_off_agents_that_would_ignore_one_of_its_settings(pool):
    def forget_names(known):
        return known.replace(bytes([SPEC_NAME]), b"")

    pool.start()
    with rewriter(pool, changing([HELLO, KNOWN_SETTINGS], forget_names)) as env:
        pool.agent("a", env=env)
        assert pool.submit("--min 1", "true").wait() == 0

        refused = pool.muster("run", "--min", 1, "--name", "n", "--", "touch", "ran")
        assert refused.returncode == 1
        assert "agent is too old for the job's 'name' setting; upgrade it" in refused.stderr
        assert not (pool.dir / "ran").exists()

        pool.agent("b")
        job = pool.submit("--min 1 --max 2 --name n")
        job.running(world=1)
        assert job.hosts() == ["b"]
        pool.agents["a"].stop()
    pool.agent("a")
    job.running(world=2)


def test_preload_none_runs_on_agents_that_never_knew_another_default(pool):
    def forget_no_preload(known):
        assert SPEC_NO_PRELOAD in known
        return known.replace(bytes([SPEC_NO_PRELOAD]), b"")

    pool.start()
    with rewriter(pool, changing([HELLO, KNOWN_SETTINGS], forget_no_preload)) as env:
        pool.agent("a", env=env)
        for what in ("none", "auto"):
            shown = pool.do("run", "--min", 1, "--preload", what, "--", "echo", "ran")
            assert "rank 0] ran" in shown


@contextlib.contextmanager
def agent_of_protocol(theatre, protocol):
    """Yields a rank that has begun muster_open, and the agent's end of its socket."""
    name = uuid.uuid4().hex
    with (
        socket.socket(socket.AF_UNIX) as listener,
        open(os.memfd_create("pulse"), "wb") as pulse,
        theatre.loose_process({"MUSTER_SOCKET": name}) as rank,
    ):
        listener.bind("\0" + name)
        listener.listen()
        listener.settimeout(PATIENCE)
        pulse.truncate(4096)
        rank.start("open")
        with listener.accept()[0] as connection:
            socket.send_fds(connection, [bytes([protocol])], [pulse.fileno()])
            yield rank, connection


def test_the_library_refuses_an_agent_of_another_protocol(theatre):
    with agent_of_protocol(theatre, 7) as (rank, _):
        code, text = rank.reply("open")

    assert code == -errno.EPROTO
    assert "speaks protocol 0, and this host's agent 7; upgrade" in text


def test_the_library_ignores_what_it_does_not_know(theatre):
    with agent_of_protocol(theatre, 0) as (rank, connection):
        assert rank.reply("open").code == 0
        rank.start("join")
        assert connection.recv(64)
        place = field(1, 3) + field(2, 1) + field(3, 2) + field(10, b"RANK=1") + NEWS
        connection.sendall(frame(NEWS) + frame(field(1, place) + NEWS))

        assert rank.joined()[:3] == (3, 1, 2)


def test_the_agent_ignores_what_it_does_not_know_of_a_ranks(pool):
    def note(kind, text):
        return frame(field(5, field(1, kind) + field(2, text) + NEWS) + NEWS)

    said = frame(NEWS) + note(99, b'{"odd":1}') + note(2, b"42")
    script = (
        "import os, socket; s = socket.socket(socket.AF_UNIX);"
        f"s.connect('\\0' + os.environ['MUSTER_SOCKET']); s.recv(1); s.sendall({said!r})"
    )
    pool.agent("a")
    job = pool.submit("--min 1", [sys.executable, "-S", "-c", script])

    assert json.loads(pool.do("wait", job.id, "--json"))["results"] == [42]
    assert "odd" not in pool.do("events", job.id, "--json")
