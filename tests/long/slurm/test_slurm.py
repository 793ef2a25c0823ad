"""deploy/slurm/ and slurm: discovery."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from hosts_support import free_port, read_json_when_written
from pool import ROOT, clean_environment, until
from recipe_support import assert_all_saved, require_isolation, submit_saver, trains
from slurm_cluster import Slurm

pytestmark = pytest.mark.timeout(600)

RECIPE = ROOT / "deploy/slurm/agents.sbatch"


@pytest.fixture(scope="module")
def cluster():
    require_isolation()
    # Slurm resolves with AI_ADDRCONFIG, which wants some address besides 127.0.0.1.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)
    # Its unix sockets go there, and pytest's folders are too long for those.
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        cluster = Slurm(Path(folder), clean_environment())
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture
def slurm(cluster, pool):
    yield cluster
    print(cluster.logs(), *(path.read_text() for path in pool.dir.glob("slurm-*.out")))
    cluster.clear()


def lend(slurm, pool, *flags):
    """Submits the recipe, and returns the number of the Slurm job."""
    agent_flags = "--coordinator", pool.address, "--token-file", pool.token_file
    words = "sbatch", "--parsable", *flags, RECIPE, *agent_flags
    return slurm.do(*words, env={"TMPDIR": str(pool.dir)}, cwd=pool.dir)


def reason_of(job, generation):
    return read_json_when_written(job.pool.dir / f"saved-{generation}-0")["reason"]


@pytest.fixture
def shared(slurm, pool):
    """A job on two allocations, the second of which has two nodes."""
    pool.start()
    first = lend(slurm, pool, "--nodelist=n1", "--cpus-per-task=2")
    job = submit_saver(pool)
    trains(job, world=2)
    second = lend(slurm, pool, "--nodes=2", "--time=60")
    generation = trains(job, world=4)
    assert sorted(job.hosts()) == [f"n1.{first}", f"n1.{first}", f"n2.{second}", f"n3.{second}"]
    return job, generation, second


def test_a_cancelled_allocation_leaves_by_a_planned_reset(slurm, shared):
    job, generation, second = shared
    slurm.do("scancel", second)
    trains(job, world=2)
    assert_all_saved(job, generation, world=4)


@pytest.mark.parametrize(
    ("setting", "signal"),
    [("", "SIGTERM"), ("SlurmctldParameters=preempt_send_user_signal", "SIGURG")],
)
def test_a_preempted_allocation_drains_and_gives_way_early(slurm, shared, setting, signal):
    job, generation, second = shared
    slurm.reconfigure(setting)
    flags = "--parsable", "--partition=urgent", "--nodelist=n2", "--cpus-per-task=2"
    urgent = slurm.do("sbatch", *flags, "--wrap=sleep 600")
    trains(job, world=2)
    assert_all_saved(job, generation, world=4)
    assert signal in reason_of(job, generation)
    until(lambda: slurm.state(urgent) == "RUNNING", lambda: slurm.state(second))


def test_an_allocation_drains_ahead_of_its_time_limit(slurm, shared):
    job, generation, second = shared
    slurm.do("scontrol", "update", f"JobId={second}", "TimeLimit=2")
    trains(job, world=2)
    assert_all_saved(job, generation, world=4)
    assert "SIGURG" in reason_of(job, generation)
    until(lambda: slurm.state(second) == "COMPLETED", lambda: slurm.state(second))


def test_a_whole_node_gives_all_its_slots_and_ranks_are_not_taken_for_slurm_s_tasks(slurm, pool):
    pool.start()
    lent = lend(slurm, pool, "--exclusive")
    job = submit_saver(pool)
    trains(job, world=2)

    for pid in job.pids():
        env = psutil.Process(pid).environ()
        assert env["SLURM_JOB_ID"] == lent
        assert not {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"} & set(env)


def test_jax_needs_no_arguments_and_outlives_an_allocation(slurm, pool):
    pool.start()
    lend(slurm, pool, "--nodelist=n1")
    second = lend(slurm, pool, "--nodes=2", "--nodelist=n[2-3]")
    script = sys.executable, ROOT / "examples/jax_train.py", "--checkpoint=run.npz"
    job = pool.submit("--min 3 --max-failures 0", [*script, "--steps=200", "--step-time=0.1"])
    job.says("step 3 on 3 ranks")
    pool.do("scale", job.id, "--min", 1, "--max", 3)
    slurm.do("scancel", second)

    assert job.wait() == 0, job.logs()
    steps = re.findall(r"step (\d+) on (\d)", job.logs())
    assert [int(step) for step, _ in steps] == list(range(1, 201))
    assert steps[-1][1] == "1"


def test_discovery_lists_the_nodes_of_running_jobs_with_that_name(slurm, pool):
    pool.start("--discovery", "slurm:muster", env=slurm.reach)
    for name in "n1", "n2":
        pool.agent(name)
    slurm.do("sbatch", "--job-name=other", "--nodelist=n1", "--wrap=sleep 600")
    held = slurm.do("sbatch", "--parsable", "-J", "muster", "-w", "n[2-3]", "--wrap=sleep 600")
    job = submit_saver(pool)
    trains(job, world=1)
    assert job.hosts() == ["n2"]
    assert (pool.host("n1")["state"], pool.host("n3")["state"]) == ("unlisted", "absent")

    lent = lend(slurm, pool, "--nodelist=n3")
    generation = trains(job, world=2)
    slurm.do("scancel", held)
    trains(job, world=1)
    assert (job.hosts(), pool.host("n2")["state"]) == ([f"n3.{lent}"], "unlisted")
    assert_all_saved(job, generation, world=2)


def test_a_pool_grows_from_nothing_for_a_job_and_shrinks_back(slurm, pool):
    address = f"127.0.0.1:{free_port()}"
    script = f"{RECIPE.with_name('autoscale.py')} --slots 2 --most 3 -- --cpus-per-task=2 {RECIPE}"
    script += f" --coordinator {address} --token-file {pool.token_file}"
    env = slurm.reach | {"TMPDIR": str(pool.dir)}
    pool.start("--autoscale", script, "--idle-timeout", "2s", listen=address, env=env)
    job = submit_saver(pool)
    pool.do("scale", job.id, "--min", 3, "--max", 4)
    trains(job, world=4)
    allocations = slurm.do("squeue", "--noheader", "--format=%i").split()
    assert {host.partition(".")[2] for host in job.hosts()} <= set(allocations)

    pool.do("cancel", job.id)
    until(lambda: not slurm.do("squeue", "--noheader"), slurm.logs)
    assert {host["state"] for host in pool.status()["hosts"]} <= {"absent"}
    assert pool.status()["autoscale_failure"] == ""
