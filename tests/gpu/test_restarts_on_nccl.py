"""An unmodified DDP script on NCCL, started again after each fault."""

import os
import re
import signal
import sys

import pytest
from gpu_pool import IS_REHEARSAL, assert_on_nccl, needs_gpu
from pool import ROOT, until
from warm_support import await_successors, early_interpreters

SCRIPT = [sys.executable, ROOT / "examples/ddp_train.py"]
FLAGS = "--steps=60", "--step-time=0.05", "--checkpoint=model.pt"


def losses(output):
    return {
        step: float(loss) for step, loss in re.findall(r"step (\d+) world \d loss (\S+)", output)
    }


@pytest.mark.parametrize("start", ["--preload none", ""], ids=["cold", "warm"])
def test_a_killed_rank_is_named_and_the_job_learns_the_same(pool, start):
    pool.add("abc")
    job = pool.submit(f"--min 3 --blacklist-after 0 {start}", [*SCRIPT, *FLAGS])
    job.says("step 20 world 3")
    victim, successors = job.pids()[1], set()
    if not start:
        os.kill(victim, signal.SIGSTOP)  # Or the job would be over before they are.
        for agent in pool.agents.values():
            await_successors(agent, job)
            successors |= early_interpreters(agent)
    os.kill(victim, signal.SIGKILL)
    assert job.wait() == 0
    assert start or set(job.pids()) == successors

    status = job.status()
    assert (status["failures"], status["last_failure"]["rank"]) == (1, 1)
    assert_on_nccl(job)
    assert "cold" not in job.logs()
    on_cpu = pool.submit("--min 1 --gpus-per-rank 0", [*SCRIPT, "--steps=60"])
    assert on_cpu.wait() == 0
    assert losses(job.logs()) == pytest.approx(losses(on_cpu.logs()), abs=2e-3)


FAILS_WHILE_PEERS_WAIT = """
import os, time, torch, torch.distributed as dist
dist.init_process_group({backend})
ones = torch.ones(1, device="{device}")
for step in range(9):
    dist.all_reduce(ones)
    print(ones.item())
    if step == 3 and dist.get_rank() == 1:
        {fault}
"""
ON_NCCL = {"backend": "'nccl', device_id=torch.device('cuda', 0)", "device": "cuda"}
ON_GLOO = {"backend": "'gloo'", "device": "cpu"}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise ValueError('a bad batch')", "a bad batch"),
        pytest.param("torch.empty(1 << 42, device='cuda')", "out of memory", marks=needs_gpu),
        ("time.sleep(600)", "line 9"),
    ],
    ids=["error", "out of memory", "hang"],
)
def test_the_rank_at_fault_is_named_and_not_those_that_wait_for_it(pool, fault, words):
    pool.add("abc")
    flags = "--min 3 --max-failures 0 --silence-timeout 10s"
    script = FAILS_WHILE_PEERS_WAIT.format(fault=fault, **(ON_GLOO if IS_REHEARSAL else ON_NCCL))
    job = pool.submit(flags, [sys.executable, "-c", script])
    assert job.wait() != 0
    failure = job.status()["last_failure"]
    assert failure["rank"] == 1
    assert words in failure["message"]


@needs_gpu
@pytest.mark.parametrize(
    ("call", "is_cold"), [("is_available()", False), ("device_count()", False), ("init()", True)]
)
def test_ranks_start_cold_only_if_an_import_initialises_cuda(pool, call, is_cold):
    pool.add("ab")
    packages = pool.dir / "site-packages"
    packages.mkdir()
    (packages / "eager.py").write_text(f"import torch\ntorch.cuda.{call}\n")
    script = (
        "import eager, signal, torch; print('drew', torch.rand(2, device='cuda')); signal.pause()"
    )
    job = pool.submit(f"--min 2 --env PYTHONPATH={packages}", [sys.executable, "-c", script])
    for agent in pool.agents.values():
        await_successors(agent, job)
    os.kill(job.pids()[0], signal.SIGKILL)
    until(lambda: len(set(re.findall("drew .*", job.logs()))) == 4, job.logs)
    assert ("because it initialises CUDA" in job.logs()) == is_cold
    assert ("[muster: " in job.logs()) == is_cold


@needs_gpu
def test_muster_torchrun_counts_the_gpus(pool):
    flags = "--standalone", "--nproc-per-node=gpu"
    output = pool.do("torchrun", *flags, SCRIPT[1], "--steps=10")
    assert "NCCL version" in output
    assert "10" in losses(output)
