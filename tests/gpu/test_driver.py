"""What an agent learns from the real driver, and what its ranks then find."""

import sys

from gpu_pool import GPUS, needs_gpu
from pool import until

pytestmark = needs_gpu


def python(script):
    return [sys.executable, "-c", "import os, time, torch\n" + script]


def test_the_probe_finds_the_gpus_that_cuda_finds(pool):
    pool.whole_machine()
    host = pool.host("machine")
    assert sorted(gpu["id"] for gpu in host["gpus"]) == sorted(GPUS)
    assert all(0 < gpu["memory_free"] <= gpu["memory_total"] for gpu in host["gpus"])
    assert (host["state"], host["slots"]) == ("ready", len(GPUS)), host["reason"]


NAMES_ITS_GPU = """
print("on GPU-%s" % torch.cuda.get_device_properties(int(os.environ["LOCAL_RANK"])).uuid)
"""


def test_a_local_run_has_a_rank_on_each_gpu(pool):
    output = pool.do("run", "--", *python(NAMES_ITS_GPU))
    assert [output.count(f"on {gpu}") for gpu in GPUS] == [1] * len(GPUS)


HOLDS_MOST_OF_THE_GPU = """
total = torch.cuda.mem_get_info()[1]
held = torch.empty(int(total * 0.55), dtype=torch.uint8, device="cuda")
if os.environ["MUSTER_GENERATION"] == "0":
    if os.fork() == 0:
        os.setsid()
        time.sleep(600)
    os.kill(os.getpid(), 9)
"""


def test_a_dead_rank_and_its_orphan_free_the_gpu_before_the_next_starts(pool):
    pool.add("a")
    job = pool.submit("--min 1 --max-failures 1", python(HOLDS_MOST_OF_THE_GPU))
    assert job.wait() == 0
    assert job.status()["generation"] == 1


INDEXES_PAST_THE_END = """
if os.environ["MUSTER_GENERATION"] == "0":
    torch.ones(1, device="cuda")[torch.tensor([7], device="cuda")].item()
"""


def test_a_kernels_own_bug_costs_neither_the_gpu_nor_the_host(pool):
    agent = pool.agent("a")
    job = pool.submit("--min 1 --blacklist-after 1 --backoff 0", python(INDEXES_PAST_THE_END))
    assert job.wait() == 0
    status = job.status()
    assert "device-side assert triggered" in status["last_failure"]["message"]
    assert status["blacklist"] == []
    until(lambda: "(caused by a program)" in agent.output(), agent.output, patience=10)
    assert pool.host("a")["state"] == "ready"
