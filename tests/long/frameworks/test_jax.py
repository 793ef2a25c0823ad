"""What muster fills in for jax.distributed.initialize, and how JAX's ranks end."""

import json
import os
import re
import signal
import sys

import psutil
import pytest
from gpu_support import gpu_agent
from hosts_support import failure_of, free_port
from recipe_support import require_isolation

PRELUDE = """
import json, os, signal, sys, time
import jax
import numpy as np
from jax.experimental import multihost_utils

rank = int(os.environ["RANK"])

def gather():
    return multihost_utils.process_allgather(np.array(rank)).tolist()

def tell():
    facts = {
        "place": [jax.process_index(), jax.process_count()],
        "gathered": gather(),
        "address": jax._src.distributed.global_state.coordinator_address,
        "gpus": jax.config.read("jax_cuda_visible_devices"),
    }
    print("facts", rank, json.dumps(facts))
"""
BARE = "jax.distributed.initialize()\ntell()\n"
FOR_EVER = "while True:\n    gather()\n    time.sleep(0.05)\n"
# With these time-outs, a rank that waits for JAX outlasts the test's patience.
PATIENT = (
    "jax.distributed.initialize(heartbeat_timeout_seconds=900, shutdown_timeout_seconds=900)\n"
    "tell()\n"
)


@pytest.fixture(autouse=True)
def isolated():
    """Left to itself, JAX listens on every interface and may look for a cloud."""
    require_isolation()


def python(script):
    return [sys.executable, "-c", PRELUDE + script]


def submit(pool, flags, script):
    return pool.submit(f"--preload none --max-failures 0 {flags}", python(script))


def facts_in(output, size):
    facts = [json.loads(text) for _, text in sorted(re.findall(r"facts (\d+) (.*)", output))]
    assert [each["place"] for each in facts] == [[rank, size] for rank in range(size)], output
    assert all(each["gathered"] == list(range(size)) for each in facts)
    return facts


def facts_of(job, size):
    for rank in range(size):
        job.says(f"facts {rank} ")
    return facts_in(job.logs(), size)


@pytest.mark.parametrize(
    ("address", "prefix"), [("127.0.0.2", "127.0.0.2:"), ("::1", "[::1]:")], ids=["IPv4", "IPv6"]
)
def test_the_coordinator_listens_at_rank_0_s_address_alone(pool, address, prefix):
    pool.agent("a", "--advertise-addr", address, slots=2)
    job = submit(pool, "--min 2", BARE + FOR_EVER)
    (told,) = {each["address"] for each in facts_of(job, 2)}
    assert told.startswith(prefix)
    sockets = psutil.Process(job.pids()[0]).net_connections()
    bound = {s.laddr.ip for s in sockets if s.laddr.port == int(told.removeprefix(prefix))}
    assert {ip.removeprefix("::ffff:") for ip in bound} == {address}


def test_torchrun_s_ranks_ignore_the_variables_of_srun_and_mpirun(pool):
    stale = {
        **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "OMPI_COMM_WORLD_RANK"], "0"),
        **dict.fromkeys(["SLURM_JOB_ID", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"], "1"),
        "SLURM_STEP_NODELIST": "localhost",
        "OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1",
    }
    flags = "--standalone", "--nproc-per-node=2", "--no-python"
    facts_in(pool.do("torchrun", *flags, *python(BARE), env=stale), 2)


def test_programs_in_turn_each_get_a_coordinator(pool):
    pool.agent("a", slots=2)
    twice = ["sh", "-c", '"$@" >/dev/null && "$@"', "sh", *python(BARE)]
    job = pool.submit("--min 2 --preload none --max-failures 0", twice)
    assert job.wait() == 0, job.logs()
    facts_of(job, 2)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--env JAX_COORDINATOR_ADDRESS=127.0.0.1:{port}", ""),
        ("--env JAX_COORDINATOR_PORT={port}", ""),
        ("", "'127.0.0.1:{port}', 2, process_id=rank"),
        ("--python-hooks off", "os.environ['MASTER_ADDR'] + ':{port}', 2, rank"),
    ],
)
def test_the_user_s_own_address_is_kept(pool, flags, arguments):
    port = free_port()
    pool.agent("a", slots=2)
    script = f"jax.distributed.initialize({arguments.format(port=port)})\ntell()"
    job = submit(pool, f"--min 2 {flags.format(port=port)}", script)
    assert [each["address"] for each in facts_of(job, 2)] == [f"127.0.0.1:{port}"] * 2
    assert job.wait() == 0


def test_without_the_hooks_a_bare_call_fails_with_a_remedy(pool):
    pool.agent("a")
    job = submit(pool, "--min 1 --python-hooks off", BARE)
    assert job.wait() == 1
    assert "needs muster's Python hooks" in job.logs()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--gpus-per-rank 1", ["0", "1"]),
        ("--gpus-per-rank 2", ["0,1", "2,3"]),
        ("--gpus-per-rank 2 --gpu-visibility rank", ["all", "all"]),
        ("--env JAX_LOCAL_DEVICE_IDS=1", ["1", "1"]),
    ],
)
def test_each_rank_takes_its_own_gpus(pool, flags, expected):
    gpu_agent(pool, "a", "GPU-a,GPU-b,GPU-c,GPU-d")
    job = submit(pool, f"--min 2 {flags}", BARE)
    assert [each["gpus"] for each in facts_of(job, 2)] == expected


@pytest.mark.parametrize(
    ("rank", "fault", "code"),
    [
        (0, "raise ValueError('bad batch')", 1),
        (1, "1 / 0", 1),
        (1, "sys.exit(7)", 7),
        (1, "raise SystemExit(8)", 8),
    ],
)
def test_a_rank_that_fails_does_not_wait_for_the_others(pool, rank, fault, code):
    pool.add("ab")
    job = submit(pool, "--min 2", f"{PATIENT}if rank == {rank}: {fault}\ntime.sleep(900)")
    assert job.wait() == code, job.logs()
    assert job.status()["last_failure"]["rank"] == rank


def test_a_rank_that_succeeds_waits_for_the_others_though_it_has_caught_an_exit(pool):
    pool.agent("a", slots=2)
    script = """
try:
    sys.exit(3)
except SystemExit as error:
    assert error.code == 3
if rank == 0:
    import atexit
    atexit.register(open, "leaving", "w")
    sys.exit(0)
while not os.path.exists("leaving"):
    time.sleep(0.05)
"""
    job = submit(pool, "--min 2", PATIENT + script)
    assert job.wait() == 0, job.logs()


def test_a_cancel_ends_a_script_that_asks_for_no_notice(pool):
    pool.add("ab")
    job = submit(pool, "--min 2 --grace 900s", PATIENT + FOR_EVER)
    facts_of(job, 2)
    pool.do("cancel", job.id)
    assert job.wait() == 1
    assert job.status()["state"] == "cancelled"


def test_a_handler_that_the_script_set_first_is_kept(pool):
    pool.agent("a")
    handler = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('handled')))\n"
    job = submit(pool, "--min 1 --grace 900s", handler + PATIENT + FOR_EVER)
    facts_of(job, 1)
    pool.do("cancel", job.id)
    job.says("handled")


@pytest.mark.parametrize("sender", ["cancel", "kill"])
def test_ranks_that_stop_at_a_sync_point_have_not_finished(pool, sender):
    pool.add("ab")
    script = """
step = 0
while not multihost_utils.reached_preemption_sync_point(step):
    step += 1
    gather()
    if step == 1:
        print("asking", rank)
    time.sleep(0.05)
print("stopped at", step)
"""
    job = submit(pool, "--min 2", PATIENT + script)
    job.says("asking 0")
    job.says("asking 1")
    if sender == "cancel":
        pool.do("cancel", job.id)
        assert job.wait() == 1
    else:
        os.kill(job.pids()[1], signal.SIGTERM)
        job.running(generation=1)
    steps = re.findall(r"stopped at (\d+)", job.logs())
    assert len(steps) == 2 and len(set(steps)) == 1


def test_a_rank_that_aborts_for_a_lost_coordinator_is_not_blamed(pool):
    pool.add("ab")
    script = "if rank == 0: os._exit(5)\ntime.sleep(900)"
    job = pool.submit("--min 2 --preload none", python(PATIENT + script))
    failure = failure_of(job, 0)["last_failure"]
    assert (failure["rank"], failure["exit_code"]) == (0, 5)
