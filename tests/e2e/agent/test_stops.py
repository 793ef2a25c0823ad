"""A stop spares work in progress: checkpoints, a trainer's loaders, helpers and finished jobs."""

import os
import signal
import socket
import sys

import psutil
import pytest
from pool import PATIENCE, is_alive, until

ELASTIC = "--min 1 --max 2 --settle 0"
# It has no handler, and writes until the file `enough` exists.
WRITER = """
import os, sys, time
with open(sys.argv[1], sys.argv[2], 0) as file:
    while not os.path.exists("enough"):
        file.write(sys.argv[3].encode().decode("unicode_escape").encode() * 100)
        open("writing", "w").close()
        time.sleep(0.02)
    file.write(b"whole")
time.sleep(600)
"""
# It keeps its connection, as an object store's client does.
UPLOADER = """
import os, socket, sys, time
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
while not os.path.exists("enough"):
    connection.sendall(bytes(1 << 18))
    time.sleep(0.01)
connection.sendall(b"whole")
time.sleep(600)
"""
FAIL_ONCE_WRITING = "until [ -e writing ]; do sleep 0.02; done; exit 3"


def writer(pool, name="weights", mode="wb", text=r"\0"):
    (pool.dir / "writer.py").write_text(WRITER)
    return f"{sys.executable} writer.py {name} {mode} '{text}'"


def grows_further(path, by=5000):
    size = path.stat().st_size
    until(lambda: path.stat().st_size > size + by, "the write was cut", patience=30)


def stopping(job):
    job.until(lambda status: status["detail"].startswith("stopping"))


@pytest.mark.parametrize("cause", ["drain", "signal"])
def test_a_planned_reset_tells_no_rank_while_one_is_writing(pool, cause):
    pool.add("ab")
    job = pool.submit(
        f"{ELASTIC} --grace 1h",
        f"[ $MUSTER_GENERATION$RANK = 01 ] || exec sleep 600; {writer(pool)}; echo on",
    )
    job.running(world=2)
    until((pool.dir / "writing").exists)
    peer, host = job.pids()[0], job.hosts()[0]
    if cause == "drain":
        pool.do("drain", host)
    else:
        pool.agents[host].signal(signal.SIGTERM)
    stopping(job)

    grows_further(pool.dir / "weights", by=7000)
    assert is_alive(peer)
    (pool.dir / "enough").touch()
    assert job.running(generation=1)["last_failure"] is None
    assert (pool.dir / "weights").read_bytes().endswith(b"whole")


@pytest.mark.parametrize("port", [9000, pytest.param(0, marks=pytest.mark.long)])
def test_a_planned_reset_waits_for_an_upload(pool, port):
    pool.add("ab")
    (pool.dir / "uploader.py").write_text(UPLOADER)
    with socket.create_server(("127.0.0.90", port)) as server:
        server.settimeout(PATIENCE)
        job = pool.submit(
            f"{ELASTIC} --grace 1h",
            "[ $MUSTER_GENERATION$RANK = 01 ] || exec sleep 600;"
            f"exec {sys.executable} uploader.py 127.0.0.90 {server.getsockname()[1]}",
        )
        with server.accept()[0] as connection, connection.makefile("rb") as upload:
            connection.settimeout(PATIENCE)
            upload.read(2 << 20)
            job.running(world=2)
            pool.do("drain", job.hosts()[0])
            stopping(job)

            assert len(upload.read(32 << 20)) == 32 << 20, "the upload was cut"
            (pool.dir / "enough").touch()
            assert upload.read().endswith(b"whole")
    assert job.running(generation=1)["last_failure"] is None


SENDS_BY_GLOO = """
import os, sys, torch, torch.distributed as dist
if os.environ["MUSTER_GENERATION"] != "0":
    sys.exit()
dist.init_process_group("gloo")
while True:
    dist.broadcast(torch.zeros(1 << 20), 0)
    os.makedirs("sent", exist_ok=True)
"""


@pytest.mark.long
@pytest.mark.torch
def test_what_gloo_sends_is_no_upload(pool):
    pool.add("ab")
    job = pool.submit(
        "--min 1 --max 2 --grace 1h --preload none", [sys.executable, "-c", SENDS_BY_GLOO]
    )
    until((pool.dir / "sent").exists)
    pool.do("drain", job.hosts()[1])

    assert job.wait() == 0


@pytest.mark.slow
def test_after_a_failure_a_write_outlasts_the_five_seconds_of_an_idle_rank(pool):
    pool.agent("a", slots=3)
    job = pool.submit(
        "--min 3 --max-failures 0",
        f"""case $RANK in
            0) exec {writer(pool)};;
            1) trap '' TERM; echo $$ >pid; mv pid idle; exec sleep 600;;
            2) until [ -e idle ]; do sleep 0.02; done; {FAIL_ONCE_WRITING};;
            esac""",
    )
    stopping(job)
    until(lambda: not is_alive(int((pool.dir / "idle").read_text())))

    grows_further(pool.dir / "weights", by=1000)
    (pool.dir / "enough").touch()
    assert job.wait() == 3
    assert (pool.dir / "weights").read_bytes().endswith(b"whole")


@pytest.mark.parametrize(
    ("name", "mode", "text"),
    [
        ("history", "ab", r"\0"),
        ("history", "wb", r"loss 0.3\n"),
        ("events.tfevents.1", "wb", r"\0"),
    ],
    ids=["appended", "lines", "named"],
)
def test_a_log_holds_no_stop_up(pool, name, mode, text):
    pool.agent("a", slots=2)
    job = pool.submit(
        "--min 2 --max-failures 0 --grace 1h",
        f"[ $RANK = 0 ] && exec {writer(pool, name, mode, text)}; {FAIL_ONCE_WRITING}",
    )

    assert job.wait() == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "run --slots 2 --max-failures 0 --grace 1h --",
        "torchrun --standalone --nproc-per-node 2 --shutdown-timeout 3600 --no-python",
    ],
    ids=["run", "torchrun"],
)
def test_a_grace_that_was_given_holds_after_a_failure(pool, command):
    script = """[ $RANK = 0 ] || { until [ -e ready ]; do sleep 0.02; done; exit 3; }
        trap 'sleep 5.5; touch saved; exit' TERM
        touch ready; while :; do sleep 0.05; done"""

    assert pool.spawn(*command.split(), "sh", "-c", script).wait() != 0
    assert (pool.dir / "saved").exists()


def test_the_end_of_the_lease_is_announced_with_the_jobs_own_signal(pool):
    pool.start("--host-timeout", "2s", "--lease", "4s")
    pool.agent("a")
    pool.submit(
        "--min 1 --grace 1h --notice-signal USR1",
        """trap 'cat $MUSTER_NOTICE_FILE >draft; mv draft notice; exit' USR1
           touch ready; while :; do sleep 0.05; done""",
    )
    until((pool.dir / "ready").exists)
    pool.coordinator.kill()

    until((pool.dir / "notice").exists)
    assert "without word from the coordinator" in (pool.dir / "notice").read_text()


TRAINER = """
import signal, subprocess, time
heard = []
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
loader = subprocess.Popen(["sleep", "600"])
open("ready", "w").close()
while not heard:
    time.sleep(0.02)
time.sleep(0.3)
print("saved with its loader", "alive" if loader.poll() is None else "dead")
"""


@pytest.mark.parametrize(
    "wrapper",
    [
        "PYTHON; touch went-on",
        "sh -c 'PYTHON; touch went-on'; touch went-on",
        "setsid PYTHON; touch went-on",
        "{ PYTHON; touch went-on; } 2>&1 | cat",
    ],
    ids=["shell", "nested", "session", "filter"],
)
def test_a_trainer_behind_a_wrapper_saves_with_its_loader_and_its_filter(pool, wrapper):
    (pool.dir / "train.py").write_text(TRAINER)
    pool.agent("a")
    job = pool.submit("--min 1 --grace 1h", wrapper.replace("PYTHON", f"{sys.executable} train.py"))
    until((pool.dir / "ready").exists)
    pool.do("cancel", job.id)

    assert job.wait() == 1
    assert "saved with its loader alive" in job.logs()
    assert not (pool.dir / "went-on").exists()


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $$", "touch ready; exec sleep 600"])
def test_a_log_filter_writes_the_last_line(pool, ending):
    script = f"""exec > >(lines=$(cat); sleep 0.3; echo "$lines" >rank.log)
                 sleep 600 & echo last; {ending}"""
    pool.agent("a")
    job = pool.submit("--min 1 --max-failures 0 --grace 1h", ["bash", "-c", script])
    if "ready" in ending:
        until((pool.dir / "ready").exists)
        pool.do("cancel", job.id)

    assert job.wait() != 0
    assert (pool.dir / "rank.log").read_text() == "last\n"


def test_the_shared_memory_of_a_killed_rank_is_removed(pool):
    script = """
import os, time
from multiprocessing.shared_memory import SharedMemory
print("made", SharedMemory(create=True, size=4096).name)
if os.fork():
    os.kill(os.getpid(), 9)
time.sleep(600)
"""
    pool.agent("a")
    job = pool.submit("--min 1 --max-failures 0", [sys.executable, "-c", script])

    assert job.wait() == 128 + signal.SIGKILL
    assert not os.path.exists("/dev/shm/" + job.says(r"made (\S+)")[1])


SAVES_ON_SIGNAL = """[ $MUSTER_GENERATION = 0 ] || exit 0
    trap 'exit 0' TERM USR1; touch ready; while :; do sleep 0.01; done"""


@pytest.mark.parametrize("sender", ["command", "agent"])
def test_an_exit_0_after_a_signal_that_was_passed_on_is_no_success(pool, sender):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --max-failures 0", SAVES_ON_SIGNAL)
    until((pool.dir / "ready").exists)
    if sender == "command":
        pool.do("signal", job.id, "USR1")
    else:
        agent.signal(signal.SIGUSR1)

    assert (job.wait(), job.status()["generation"]) == (0, 1)
    assert "exited 0 within --grace of a signal" in job.logs()


@pytest.mark.parametrize("sender", ["command", "agent"])
@pytest.mark.parametrize("wrapper", ["PYTHON", "PYTHON 2>&1 | cat", "trap 'echo' EXIT; PYTHON"])
def test_a_signal_that_is_passed_on_reaches_a_trainer_behind_a_wrapper(pool, wrapper, sender):
    (pool.dir / "train.py").write_text(TRAINER.replace("SIGTERM", "SIGUSR1"))
    script = f"[ $MUSTER_GENERATION = 0 ] || exit 0; {wrapper}; touch went-on"
    agent = pool.agent("a")
    job = pool.submit(
        "--min 1 --max-failures 0 --grace 1h",
        ["bash", "-c", script.replace("PYTHON", f"{sys.executable} train.py")],
    )
    until((pool.dir / "ready").exists)
    if sender == "command":
        pool.do("signal", job.id, "USR1")
    else:
        agent.signal(signal.SIGUSR1)

    assert (job.wait(), job.status()["generation"]) == (0, 1)
    assert "saved with its loader alive" in job.logs()
    assert not (pool.dir / "went-on").exists()


PRINTS_IN_PIECES = """
import os, signal, time
signal.signal(signal.SIGUSR1, lambda *_: None)
os.write(1, b"with first-half")
open("ready", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
os.write(1, b"-second-half\\nlast")
"""


def test_a_line_of_a_program_that_outlives_its_wrapper_stays_whole(pool):
    (pool.dir / "train.py").write_text(PRINTS_IN_PIECES)
    pool.agent("a")
    job = pool.submit(
        "--min 1 --grace 1h --env MY_TOKEN=first-half-second-half",
        ["bash", "-c", f"[ $MUSTER_GENERATION = 0 ] || exit 0; {sys.executable} train.py; true"],
    )
    until((pool.dir / "ready").exists)
    pool.do("signal", job.id, "USR1")
    job.says("ended this rank's shell script")
    (pool.dir / "go").touch()

    assert job.wait() == 0
    assert "half" not in job.logs()
    assert "] with ***\n" in job.logs() and "] last\n" in job.logs()


@pytest.mark.parametrize("leftover", ["", "sleep 600 &"])
def test_a_failure_s_message_has_a_last_line_that_is_unfinished(pool, leftover):
    pool.agent("a")
    script = leftover + r"printf 'one\nbad %s' $MY_TOKEN >&2; exit 3"
    job = pool.submit("--min 1 --max-failures 0 --env MY_TOKEN=first-half-second-half", script)

    assert job.wait() != 0
    assert job.status()["last_failure"]["message"] == "one\nbad ***"
    until(lambda: "] bad ***\n" in job.logs())
    assert job.logs().count("] bad") == 1
    if not leftover:
        assert job.logs().index("] bad") < job.logs().index("exited with code 3")


def test_the_first_rank_to_exit_on_such_a_signal_does_not_cut_the_others_short(pool):
    pool.add("ab")
    job = pool.submit(
        "--min 2 --grace 1h",
        """[ $MUSTER_GENERATION = 0 ] || exit 0
           trap '[ $RANK = 1 ] || until [ -e enough ]; do sleep 0.02; done
                 touch saved-$RANK; exit 0' USR1
           touch ready-$RANK; while :; do sleep 0.01; done""",
    )
    until(lambda: len(list(pool.dir.glob("ready-*"))) == 2)
    pool.do("signal", job.id, "USR1")
    stopping(job)
    pool.agents[job.hosts()[0]].says("stopping its ranks")
    (pool.dir / "enough").touch()

    assert job.wait() == 0
    assert (pool.dir / "saved-0").exists()


def test_nor_after_a_signal_that_reaches_the_ranks_ahead_of_their_agent(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1", "sleep 0.5; " + SAVES_ON_SIGNAL)
    until((pool.dir / "ready").exists)
    rank = psutil.Process(job.running()["ranks"][0]["pid"])
    # The agent is frozen, so that a slow test cannot be too late. It wakes to both events at once.
    agent.signal(signal.SIGSTOP)
    rank.terminate()
    until(lambda: not is_alive(rank.pid))
    agent.signal(signal.SIGTERM)
    agent.signal(signal.SIGCONT)

    assert agent.wait() == 0
    job.until(lambda status: status["state"] == "waiting")


@pytest.mark.parametrize(
    ("ends_when", "generation"), [("enough", 0), ("$MUSTER_NOTICE_FILE", 1)], ids=["deaf", "file"]
)
def test_a_job_that_ignores_its_notice_runs_again_only_if_it_may_have_known(
    pool, ends_when, generation
):
    agent = pool.agent("a")
    job = pool.submit(
        f"{ELASTIC} --grace 1h",
        f"""[ $MUSTER_GENERATION = 0 ] || exit 0
            trap '' TERM; touch ready; until [ -e {ends_when} ]; do sleep 0.02; done""",
    )
    until((pool.dir / "ready").exists)
    pool.agent("b")
    agent.says("stopping its ranks")
    (pool.dir / "enough").touch()

    assert (job.wait(), job.status()["generation"]) == (0, generation)


def test_a_notice_file_that_cannot_be_written_is_reported(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1", 'rm -r "${MUSTER_NOTICE_FILE%/*}"; touch ready; exec sleep 600')
    until((pool.dir / "ready").exists)
    pool.do("drain", "a")

    job.says("cannot write the notice file .*No such file")
    agent.says("cannot write the notice file")
