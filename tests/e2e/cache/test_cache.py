"""Commits in the agents' memory, through real faults. Ranks check each byte they restore."""

import contextlib
import json
import os
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest
from cache_rank import state_at
from forwarder import Forwarder
from pool import ROOT, until

RANK = [sys.executable, "-S", str(ROOT / "tests/e2e/support/cache_rank.py")]
FLAGS = "--preload none --backoff 0 --settle 0 --max-failures 9 --blacklist-after 0"
MIB = 1 << 20


def write(pool, name, number):
    (pool.dir / name).write_text(str(number))


def submit(pool, flags, mode="restart"):
    return pool.submit(f"{FLAGS} {flags}", [*RANK, mode])


def train(job, step, until_safe=True):
    write(job.pool, "until", step)
    was_safe = job.says(rf"rank 0 committed step {step}( safely)?$")[1]
    # Ranks do not wait long for a job's first copy to be given a host.
    if until_safe and not was_safe:
        job.until(lambda status: (status["memory_checkpoint"] or {}).get("safe_step") == step)


def restores(job, step, generation=r"\d+", rank=0):
    job.says(rf"generation {generation} rank {rank} restored step {step}$")


def events(job, kind):
    lines = job.pool.do("events", job.id, "--json").splitlines()
    return [event["text"] for event in map(json.loads, lines) if event["kind"] == kind]


def buffers(pid):
    """For each descriptor of shared memory for shards that a process has, its inode."""
    found = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "muster-shard" in os.readlink(path):
                found[path] = path.stat().st_ino
    return found


def count_buffers(pid):
    return len(set(buffers(pid).values()))


def sockets(agent):
    return psutil.Process(agent.pid).net_connections("tcp")


def lose(pool, *names):
    for name in names:
        pool.agents[name].signal(signal.SIGSTOP)
    for name in names:
        pool.agents[name].kill()


@pytest.mark.parametrize("mode", ["restart", "in-place"])
def test_a_killed_rank_and_a_lost_host_lose_no_commit(pool, mode):
    pool.add("abc")
    job = submit(pool, "--min 2", mode)
    train(job, 3)
    os.kill(job.pids()[1], signal.SIGKILL)
    restores(job, 3, generation=1)
    train(job, 5)
    lose(pool, job.hosts()[0])
    restores(job, 5, generation=2)
    train(job, 9)
    memory = job.until(lambda s: s["memory_checkpoint"]["safe_step"] == 9)["memory_checkpoint"]
    assert (memory["step"], memory["problem"]) == (9, None)
    assert re.search(r"In memory +step 9, .* of step 9, 0 behind", pool.do("status", job.id))
    assert events(job, "restored") == [f"restored step {step} from memory" for step in (3, 5)]
    assert events(job, "disk_used") == []

    survivor = pool.agents[job.hosts()[0]].pid
    until(lambda: count_buffers(survivor) <= 6, "old commits are not dropped")
    write(pool, "end", 1)
    assert job.wait() == 0
    until(lambda: not buffers(survivor))


def test_it_is_resharded_and_leaving_hosts_hand_over_what_has_no_copy(pool):
    pool.add("abc")
    write(pool, "uncopied", 2)
    job = submit(pool, "--min 1 --max 3")
    job.running(world=3)
    train(job, 2, until_safe=False)
    pool.do("scale", job.id, "--max", 2)
    restores(job, 2, generation=job.running(world=2)["generation"])
    train(job, 3, until_safe=False)
    pool.do("scale", job.id, "--max", 1)
    generation = job.running(world=1)["generation"]
    restores(job, 3, generation)
    train(job, 4, until_safe=False)

    # The only rank moves twice, and its last host is gone before it is wanted.
    first = job.hosts()[0]
    pool.do("drain", first)
    pool.host_becomes(first, "drained")
    lose(pool, first)
    job.until(lambda status: status["generation"] > generation)
    train(job, 5, until_safe=False)
    second = job.hosts()[0]
    pool.agents[second].signal(signal.SIGTERM)
    assert pool.agents[second].wait() == 0
    restores(job, 5)
    restores(job, 4)
    assert events(job, "disk_used") == []


READS_A_FEW_BYTES = """
import os, pathlib, time
from muster import _cache
cache, rank = _cache.connect(), int(os.environ["RANK"])
if os.environ["MUSTER_GENERATION"] == "0":
    shard = cache.begin(1, 1, 4 << 20)
    shard.data[:] = b"x" * (4 << 20)
    cache.finish(shard, copy=False)
    print("finished", rank, flush=True)
    time.sleep(600)
with cache.open(cache.find().commits[0].id, 1 - rank, [(1 << 20, 1), (4 << 20, 9)]) as shard:
    print("fetched", bytes(shard).count(b"x"), "of", len(shard))
"""


def test_only_the_blocks_that_are_asked_for_are_fetched(pool):
    pool.add("ab")
    job = pool.submit(f"{FLAGS} --min 2", [*RANK[:2], "-c", READS_A_FEW_BYTES])
    job.says("finished 0")
    job.says("finished 1")
    os.kill(job.pids()[0], signal.SIGKILL)
    assert job.wait() == 0
    assert job.logs().count(f"fetched {MIB // 4} of {4 * MIB}") == 2


def test_a_job_on_one_host_has_its_copy_on_an_idle_one(pool):
    pool.add("ab")
    job = submit(pool, "--min 1")
    train(job, 1)
    lose(pool, job.hosts()[0])
    restores(job, 1)


def test_copies_leave_the_rack_and_the_disk_is_used_if_both_hosts_are_lost(pool):
    for name, rack in "a1", "b1", "c2", "d2":
        pool.agent(name, "--label", f"rack={rack}")
    write(pool, "disk", 1)
    job = submit(pool, "--min 1 --max 4")
    job.running(world=4)
    train(job, 3)
    lose(pool, "a", "b")
    restores(job, 3, job.running(world=2)["generation"])
    train(job, 4)
    lose(pool, "c", "d")
    pool.agent("e")
    assert until(lambda: events(job, "disk_used"))[-1] == (
        "restored step 1 from the disk, because no host has a commit in memory"
    )


def test_a_job_that_is_packed_into_one_rack_can_lose_it(pool):
    for name, shelf in "a1", "b1", "c2", "d3":
        pool.agent(name, "--label", f"shelf={shelf}")
    job = submit(pool, "--min 2 --topology shelf")
    train(job, 1)
    until(lambda: all(count_buffers(pool.agents[name].pid) for name in "cd"))
    train(job, 3)
    assert job.hosts() == ["a", "b"]
    lose(pool, "a", "b")
    restores(job, 3)


def test_a_host_and_its_copys_host_are_lost_together(pool):
    pool.add("abc")
    job = submit(pool, "--min 1 --max 3")
    job.running(world=3)
    train(job, 2)
    write(pool, "disk", 1)
    write(pool, "until", 0)
    lose(pool, "a", "b")
    (text,) = until(lambda: events(job, "disk_used"))
    assert text.startswith("restored step 1 from the disk, because ")
    assert re.search("no host has|cannot be fetched", text)
    assert events(job, "restored") == []


def test_a_commit_that_a_rank_died_in_is_passed_over(pool):
    pool.add("ab")
    write(pool, "torn", 3)
    write(pool, "until", 3)
    job = submit(pool, "--min 2")
    job.says("rank 0 finished step 3")
    os.kill(job.pids()[1], signal.SIGKILL)
    restores(job, 2, generation=1)


def has_only_the_start_of(pid, step):
    state = state_at(step)
    for path in buffers(pid):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as memory:
            if memory.read(MIB) == state[:MIB]:
                return memory.read(2 * MIB) != state[MIB:]
    return False


def test_a_commit_whose_copy_was_under_way_when_its_host_died_is_passed_over(pool):
    own = pool.agent("a")
    job = submit(pool, "--min 1")
    job.running(world=1)
    # Only the forwarder listens at the address that it gives.
    other = pool.agent("b", "--advertise-addr", "::1", "--transfer-listen", "0.0.0.0:0")
    (port,) = {each.laddr.port for each in sockets(other) if each.status == psutil.CONN_LISTEN}
    with Forwarder(f"127.0.0.1:{port}", listen=f"[::1]:{port}") as forwarder:
        train(job, 1)
        forwarder.limit = 3 * MIB // 2
        write(pool, "until", 2)
        until(lambda: has_only_the_start_of(other.pid, 2))
        own.kill()
        restores(job, 1)
    # The torn copy was not even offered.
    assert until(lambda: events(job, "restored")) == ["restored step 1 from memory"]


def flip_bits(pid, step):
    """In the last block of every shard of that step."""
    state, last = state_at(step), 3 * MIB // 2 - 1
    for path in buffers(pid):
        with contextlib.suppress(FileNotFoundError), path.open("r+b", buffering=0) as memory:
            if (start := state.find(memory.read(4096))) >= 0:
                os.pwrite(memory.fileno(), bytes([state[start + last] ^ 4]), last)


def test_a_flipped_bit_is_never_restored(pool):
    pool.add("ab")
    job = submit(pool, "--min 2")
    train(job, 2)
    flip_bits(pool.agents["a"].pid, 2)
    os.kill(job.pids()[0], signal.SIGKILL)
    restores(job, 2, generation=1)

    train(job, 4)
    write(pool, "until", 0)
    for agent in pool.agents.values():
        flip_bits(agent.pid, 4)
    os.kill(job.pids()[0], signal.SIGKILL)
    restores(job, 3, generation=2)
    until(lambda: len(events(job, "restored")) == 2)
    assert events(job, "restored")[1].endswith("does not match its checksums")
    assert "WRONG BYTES" not in job.logs()


def test_a_commit_from_which_the_job_fails_at_once_gives_way_to_an_older_one(pool):
    pool.agent("a")
    job = submit(pool, "--min 1")
    train(job, 2, until_safe=False)
    write(pool, "poisoned", 2)
    write(pool, "until", 3)
    restores(job, 2, generation=1)
    restores(job, 1, generation=2)


def test_state_that_does_not_fit_goes_to_the_disk_with_one_event(pool):
    pool.agent("a")
    job = submit(pool, "--min 1 --checkpoint-memory 4M")
    train(job, 4, until_safe=False)
    (text,) = until(lambda: events(job, "memory_full"))
    assert "a shard of 3MiB does not fit beside 3MiB within --checkpoint-memory of 4MiB" in text
    assert count_buffers(pool.agents["a"].pid) == 1
    assert "--checkpoint-memory" in job.status()["memory_checkpoint"]["problem"]
    refused = pool.muster("submit", "--min", 1, "--checkpoint-memory", "lots", "--", "true")
    assert refused.returncode == 2
    assert "--checkpoint-memory" in refused.stderr


KEEPS_FEWER = """
import errno
from muster import _cache
cache, kept = _cache.connect(), []
assert not cache.find().is_stale
for number in 1, 2:
    cache.finish(shard := cache.begin(number, number, 1 << 20, kept), copy=False)
    kept.append(shard.commit)
    # So that it has its checksums.
    with cache.open(shard.commit, 0, []):
        pass
try:
    cache.begin(3, 3, 1 << 20, kept)
except OSError as error:
    assert error.errno == errno.ENOSPC
    cache.begin(3, 3, 1 << 20, kept[1:])
    with cache.open(kept[1], 0, []):
        print("stale:", cache.find().is_stale)
"""


def test_a_shard_that_does_not_fit_beside_two_commits_does_beside_one(pool):
    pool.agent("a")
    flags = "--min 1 --preload none --max-failures 0 --checkpoint-memory 2560K"
    job = pool.submit(flags, [*RANK[:2], "-c", KEEPS_FEWER])
    assert job.wait() == 0, job.logs()
    assert "stale: True" in job.logs()


LEAVES_NO_COMMIT = """
import os, signal, sys
from muster import _cache
cache, program = _cache.connect(), int(sys.argv[1])
offer, generation = cache.find(), os.environ["MUSTER_GENERATION"]
print(f"{generation}.{program}: {len(offer.commits)} {offer.is_stale}", flush=True)
shard = cache.begin(program, program, 1)
if program == 1:
    cache.finish(shard)
    cache.wait(shard.commit, None)
elif generation == "0":
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_later_program_is_offered_nothing_and_can_withdraw_an_earlier_ones_commit(pool):
    pool.add("ab")
    program = ["sh", "-c", '"$@" 1 && "$@" 2', "sh", *RANK[:2], "-c", LEAVES_NO_COMMIT]
    job = pool.submit(f"{FLAGS} --min 1", program)
    assert job.wait() == 0, job.logs()
    offers = re.findall(r"\d\.\d: \d \w+", job.logs())
    assert offers == ["0.1: 0 False", "0.2: 0 True", "1.1: 0 False", "1.2: 0 True"]


def test_a_restarted_coordinator_learns_of_the_commits_from_the_agents(pool):
    pool.add("abc")
    job = submit(pool, "--min 2")
    train(job, 2)
    victim = job.hosts()[1]
    pool.coordinator.kill()
    write(pool, "until", 4)
    until(lambda: len(list(pool.dir.glob("vote-0-8-*"))) == 2, "step 4 is not committed")
    pool.agents[victim].signal(signal.SIGSTOP)
    pool.start(listen=pool.address)
    lose(pool, victim)
    restores(job, 4)


def test_a_host_that_cannot_be_reached_for_copies_is_named(pool):
    pool.agent("a")
    # Its port is closed at the address that it gives.
    pool.agent("b", "--advertise-addr", "::1", "--transfer-listen", "0.0.0.0:0")
    job = submit(pool, "--min 2")
    train(job, 2, until_safe=False)
    (text,) = until(lambda: events(job, "copy_failed"))
    assert re.match("losing host a would .* copy shards to host b: .*--transfer-listen", text)
    assert job.status()["memory_checkpoint"]["safe_step"] is None
    os.kill(job.pids()[0], signal.SIGKILL)
    restores(job, 2, generation=1)


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--min", 2, "--slots", 2, "--preload", "none", "--"],
        ["torchrun", "--standalone", "--nproc-per-node", 2, "--max-restarts", 1, "--no-python"],
    ],
    ids=["run", "torchrun"],
)
def test_it_works_without_a_pool(pool, command):
    write(pool, "until", 2)
    launcher = pool.spawn(*command, *RANK, "restart")
    launcher.says("rank 1 committed step 2")
    os.kill(int((pool.dir / "pid-0").read_text()), signal.SIGKILL)
    launcher.says("generation 1 rank 1 restored step 2")
    write(pool, "end", 1)
    assert launcher.wait() == 0
