"""Past a limit comes a refusal that names it, and running jobs never notice."""

import contextlib
import json
import resource
import socket
import sqlite3
import sys
import time

import psutil
import pytest
from forwarder import Forwarder, endpoint
from http_support import Site, exchange
from pool import PATIENCE, placed, until
from store_support import VALIDATE, Client

ALL_IN_USE = "connections are waiting because all 3 descriptors are in use"
FEW_DESCRIPTORS = ["prlimit", "--nofile=64:64"]


@contextlib.contextmanager
def idle_connections(address, count):
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(socket.create_connection(endpoint(address), PATIENCE))
            for _ in range(count)
        ]


@contextlib.contextmanager
def no_descriptors(daemon):
    process = psutil.Process(daemon.pid)
    before = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, before[1]))
    yield
    process.rlimit(resource.RLIMIT_NOFILE, before)


def assert_rests(daemon):
    """A loop that spins never sleeps, however little of a CPU it gets."""
    threads = [psutil.Process(thread.id) for thread in psutil.Process(daemon.pid).threads()]
    for thread in threads:
        until(lambda thread=thread: thread.status() == psutil.STATUS_SLEEPING, "it spins", 20)
    used, began = sum(threads[0].cpu_times()[:2]), time.monotonic()
    time.sleep(0.3)
    assert sum(threads[0].cpu_times()[:2]) - used < (time.monotonic() - began) / 3


@contextlib.contextmanager
def journal_of_stopped(pool):
    pool.coordinator.stop()
    path = pool.dir / "state/muster/coordinator/journal.db"
    with contextlib.closing(sqlite3.connect(path)) as journal, journal:
        yield journal
    pool.start(listen=pool.address)


def copy_first_job(journal, last_id):
    ids = [(i,) for i in range(2, last_id + 1)]
    journal.executemany("INSERT INTO jobs SELECT ?1, ?1, spec FROM jobs WHERE id = 1", ids)
    journal.executemany("INSERT INTO job_states SELECT ?, state FROM job_states WHERE id = 1", ids)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([f"--env=V{i}={'x' * 100_000}" for i in range(11)], "exceed the limit of 1 MiB"),
        (["--name", "é" * 201], "at most 200 characters"),
        (["--gpus-per-rank", 4097], "at most 4096 CPUs and 4096 GPUs"),
    ],
    ids=["variables", "name", "gpus"],
)
def test_a_job_that_is_too_large_is_refused_before_it_is_sent(pool, flags, words):
    result = pool.muster("submit", "--min", 1, *flags, "--", "true")

    assert result.returncode == 2
    assert words in result.stderr


def test_the_limit_on_slots(pool):
    pool.agent("a", slots=100_000)

    assert "at most 100000 slots" in pool.muster("agent", "--slots", 100_001).stderr


@pytest.mark.slow
def test_the_last_words_of_very_many_ranks_fit_in_a_message(pool):
    agent = pool.agent("a", slots=600)
    words = f"printf '{'x' * 700} %s\\n' $(seq 20) end >&2; exit 3"
    job = pool.submit("--min 600 --max-failures 0", f"trap '' TERM; {words}")

    assert job.wait() == 3
    assert job.status()["last_failure"]["message"].endswith("x end")
    assert "lost the coordinator" not in agent.output()


def test_the_limit_on_jobs(pool):
    pool.start().submit("--min 1")
    with journal_of_stopped(pool) as journal:
        copy_first_job(journal, 9_999)
    last = pool.submit("--min 1")
    refused = pool.muster("submit", "--min", 1, "--", "true")

    assert refused.returncode == 1
    assert "its limit of 10000 jobs that have not ended" in refused.stderr
    pool.do("cancel", last.id)
    last.wait()
    pool.submit("--min 1")


def test_the_oldest_ended_job_is_forgotten_with_its_files(pool):
    pool.agent("a")
    pool.submit("--min 1", "echo words").wait()
    with journal_of_stopped(pool) as journal:
        copy_first_job(journal, 1000)
        journal.execute(
            "UPDATE job_states SET state = json_set(state, '$.ended', state ->> 'ended' + id)"
        )
    files = pool.dir / "state/muster/coordinator/jobs/1"
    assert pool.status(1)["jobs"]
    assert files.exists()
    pool.submit("--min 1", "true").wait()

    until(lambda: not files.exists())
    assert "there is no job '1'" in pool.muster("status", 1).stderr
    assert pool.status(2)["jobs"]


def test_the_oldest_generations_lose_their_ranks_and_then_are_forgotten(pool):
    pool.start().submit("--min 101 --max-failures 1 --blacklist-after 0", "exit 1")
    with journal_of_stopped(pool) as journal:
        nodes = json.dumps([{"host": "a", "address": "::1", "size": 1}])
        rows = [(n, json.dumps({"number": n}), nodes) for n in range(-1200, 0)]
        journal.executemany("INSERT INTO generations VALUES (1, ?, ?, ?)", rows)
    pool.agent("a", slots=101)
    pool.muster("wait", 1)

    *past, _ = pool.status(1)["jobs"][0]["generations"]
    assert [each["generation"] for each in past] == list(range(-999, 1))
    assert sum(bool(each["ranks"]) for each in past) == 100_000 // 101


def test_the_limit_on_reports(pool):
    pool.agent("a")
    script = "import muster; muster.report(a='x' * 65_000); muster.report(a='x' * 66_000)"
    job = pool.submit("--min 1 --max-failures 0", [sys.executable, "-c", script])
    job.wait()

    assert "over the limit of 65536" in job.logs()
    assert pool.do("events", job.id, "--json").count('"kind":"report"') == 1


def test_the_limit_on_hosts(pool):
    pool.agent("h0").stop()
    pool.host_becomes("h0", "absent")
    with journal_of_stopped(pool) as journal:
        saved = json.loads(journal.execute("SELECT state FROM hosts").fetchone()[0])
        rows = ((f"h{i}", json.dumps({**saved, "name": f"h{i}"})) for i in range(1, 49_999))
        journal.executemany("INSERT INTO hosts VALUES (?, ?)", rows)
    pool.agent("last")
    refused = pool.muster("agent", "--name", "extra")

    assert refused.returncode == 1
    assert "its limit of 50000 hosts; 'muster forget HOST'" in refused.stderr
    pool.agent("h0")
    pool.do("forget", "h1")
    pool.agent("extra")


def test_a_full_coordinator_says_so_and_keeps_room_for_commands_and_working_hosts(pool):
    full = "its limit of 32 agents and waiting commands; raise its limit of 64 descriptors"
    pool.start(prefix=FEW_DESCRIPTORS)
    with Forwarder(pool.address) as link:
        agent = pool.agent("a", "--coordinator", link.address)
        job = pool.submit("--min 1", "echo up; exec sleep 600")
        ranks = placed(job.running())
        followers = [pool.spawn("logs", "-f", job.id) for _ in range(31)]
        for follower in followers:
            follower.says("up")
        late = [pool.spawn("logs", "-f", job.id), pool.spawn("agent", "--name", "b")]
        for process in *late, pool.coordinator:
            process.says(full)

        link.cut()
        until(lambda: agent.output().count("joined") == 2)
        assert "up" in job.logs()
        for follower in followers[:3]:
            follower.kill()
        late[0].says("up$")
        late[1].says(r"joined \S+ as b")
        assert placed(job.running(generation=0)) == ranks


def test_callers_that_prove_nothing_give_way(pool):
    pool.start(prefix=["prlimit", "--nofile=128:128"])
    with idle_connections(pool.address, 150) as idle:
        pool.coordinator.says("more than the limit of 32 callers have yet to prove the token")

        assert idle[0].recv(1) == b""
        assert pool.status()["hosts"] == []
    assert pool.coordinator.output().count("have yet to prove") == 1


def test_onlookers_leave_descriptors_for_the_pool(pool):
    site = Site(pool, prefix=FEW_DESCRIPTORS)
    with idle_connections(site.address, 100):
        assert site.get("/healthz").status == 200
        pool.agent("a")
        job = pool.submit("--min 1", "echo kept")

        assert job.wait() == 0
        assert "kept" in job.logs()


def test_a_coordinator_with_no_descriptor_rests_and_recovers(pool):
    site = Site(pool)
    pool.agent("a")
    job = pool.submit("--min 1")
    ranks = placed(job.running())
    with no_descriptors(pool.coordinator), idle_connections(site.address, 1):
        status = pool.spawn("status")
        pool.coordinator.says(f"(?s)({ALL_IN_USE}.*){{2}}")
        assert_rests(pool.coordinator)

    assert status.wait() == 0
    assert site.get("/healthz").status == 200
    assert placed(job.running(generation=0)) == ranks


def test_an_agent_with_no_descriptor_keeps_its_rank_waiting(theatre, pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --max-failures 0", theatre.command)
    rank = theatre.next_process()
    variables = psutil.Process(rank.pid).environ()
    with contextlib.ExitStack() as stack:
        with no_descriptors(agent):
            rank.start("open")
            address = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
            client = Client(stack.enter_context(socket.create_connection(address, PATIENCE)))
            agent.says("a rank is waiting for the agent: too few of its 3 descriptors are free")
            agent.says(ALL_IN_USE)
            assert_rests(agent)

        assert rank.reply("open").code == 0
        client.socket.sendall(VALIDATE)
        assert client.add(b"count", 1) == 1
    job.running(generation=0)


def test_horovods_rendezvous_rests_without_descriptors(pool):
    agent = pool.agent("a")
    script = "echo at 127.0.0.1:$HOROVOD_GLOO_RENDEZVOUS_PORT; exec sleep 600"
    job = pool.submit("--min 1 --horovod", script)
    address = job.says(r"at (\S+)$")[1]
    with no_descriptors(agent), idle_connections(address, 1):
        agent.says(ALL_IN_USE)
        assert_rests(agent)

    assert exchange(address, "GET", "/").status == 400
    job.running(generation=0)


def test_an_agent_that_is_short_of_descriptors_refuses_the_next_job(pool):
    agent = pool.agent("a", slots=20, prefix=["prlimit", "--nofile=96"])
    jobs = []
    while not jobs or jobs[-1].status()["state"] == "running":
        jobs.append(pool.submit("--min 1 --max-failures 0"))
        jobs[-1].until(lambda job: job["state"] == "running" or "is excluded" in job["detail"])
    *running, refused = jobs

    assert "too few of its 96 descriptors are free" in refused.status()["detail"]
    assert_rests(agent)
    for job in running:
        job.running(generation=0)
    for job in running[:2]:
        pool.do("cancel", job.id)
        job.wait()
    pool.do("undrain", "a")  # Or it would be tried again in ten seconds.
    refused.running(generation=0)
