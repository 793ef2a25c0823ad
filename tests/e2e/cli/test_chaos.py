import re
import signal

import pytest

MOVE = r"move \d+: (removed|returned) (\S+) (?:(\w+) )?\((\d+) hosts? ready\)"
TRAPS = """
trap 'touch $MUSTER_HOST.warned; exit' TERM
echo up in $MUSTER_GENERATION
sleep 600 & wait
"""


def moves(pool, flags):
    return re.findall(MOVE, pool.do("chaos", "--interval", "0", *flags.split()))


def states(pool):
    return {host["name"]: host["state"] for host in pool.status()["hosts"]}


def test_a_seed_repeats_its_moves_within_the_bounds(pool):
    pool.add("abcde")
    flags = "--min 2 --max 4 --steps 30 --seed"
    first = moves(pool, f"{flags} 7")
    assert len(first) == 30
    assert {int(left) for *_, left in first} == {2, 3, 4}
    assert {manner for _, _, manner, _ in first} == {"gracefully", "abruptly", ""}
    assert set(states(pool).values()) == {"ready"}
    assert moves(pool, f"{flags} 7") == first
    assert moves(pool, f"{flags} 8") != first


def test_the_seed_that_is_printed_repeats_the_run(pool):
    pool.add("abc")
    result = pool.muster("chaos", "--interval", "0", "--steps", "10")
    seed = re.search(r"--seed \d+", result.stderr)[0]
    assert moves(pool, f"--steps 10 {seed}") == re.findall(MOVE, result.stdout)


def test_a_job_outlasts_it(pool):
    pool.add("abc")
    job = pool.submit("--min 1 --max 3 --settle 0 --max-failures 0")
    job.running(world=3)
    assert len(moves(pool, "--steps 12 --seed 1 --interval 50ms")) == 12
    status = job.running(world=3)
    assert status["generation"] > 0
    assert (status["failures"], status["blacklist"]) == (0, [])


@pytest.mark.parametrize(
    ("mode", "signo"), [("graceful", signal.SIGINT), ("abrupt", signal.SIGTERM)]
)
def test_only_a_graceful_removal_warns_and_a_signal_returns_the_host(pool, mode, signo):
    pool.add("ab")
    job = pool.submit("--min 1 --max 2 --settle 10m", TRAPS)
    job.says(r"(?s)up in 0.*up in 0")
    chaos = pool.spawn("chaos", "--mode", mode, "--interval", "1h")
    removed = chaos.says(MOVE)[2]
    job.says("up in 1")
    pool.host_becomes(removed, "drained")
    assert (pool.dir / f"{removed}.warned").exists() == (mode == "graceful")
    chaos.signal(signo)
    assert chaos.wait() == 0
    assert f"end: returned {removed}" in chaos.output()
    pool.host_becomes(removed, "ready")


def test_a_host_that_an_operator_drained_is_left_alone(pool):
    pool.add("abc")
    pool.do("drain", "b")
    assert {host for _, host, _, _ in moves(pool, "--steps 20 --seed 3")} == {"a", "c"}
    assert states(pool) == {"a": "ready", "b": "drained", "c": "ready"}


def test_it_names_the_hosts_that_it_could_not_return(pool):
    pool.add("ab")
    chaos = pool.spawn("chaos", "--interval", "1h")
    removed = chaos.says(MOVE)[2]
    pool.coordinator.kill()
    chaos.signal(signal.SIGTERM)
    assert chaos.wait() == 1
    assert f"muster undrain {removed}" in chaos.output()


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        ("--min 3 --max 2", 2, "raise --max"),
        ("--mode rough", 2, "not graceful, abrupt or mixed"),
        ("--min 1", 1, "with 1 ready and a --min of 1"),
    ],
)
def test_what_cannot_work_gets_one_line(pool, flags, status, complaint):
    pool.add("a")
    result = pool.muster("chaos", "--seed", "1", *flags.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert complaint in result.stderr
