"""PyTorch ranks recover in place on NCCL: from the faults that Gloo is tested with, and its own."""

import json
import os
import re
import signal
import sys

import pytest
import test_python_faults as on_gloo
import test_python_per_rank
import test_python_shards as shards
import test_python_soak
from gpu_pool import assert_on_nccl, needs_gpu
from pool import ROOT, until
from python_support import Training, pids_of
from test_python_faults import replaces


@pytest.mark.parametrize(
    "scenario",
    [
        on_gloo.test_crashes_and_errors,
        on_gloo.test_hangs,
        on_gloo.test_faults_during_a_reset,
        on_gloo.test_a_drain_and_its_end_lose_no_step,
        on_gloo.test_with_no_survivor_it_says_so_and_resumes_from_memory,
        on_gloo.test_with_no_survivor_and_no_memory_it_resumes_from_the_checkpoint,
        shards.test_a_killed_rank_and_a_lost_host_cost_a_step_each_and_change_no_bit,
        shards.test_through_3_2_4_and_1_ranks,
        shards.test_with_every_copy_lost_it_goes_on_from_the_disk_and_says_why,
        shards.test_shards_with_a_flipped_bit_are_passed_over_at_no_further_failure,
        shards.test_state_that_does_not_fit_goes_to_the_disk_with_one_line,
        shards.test_a_script_with_its_own_loop_resumes_from_memory_at_another_size,
        test_python_per_rank.test_a_replacement_a_rollback_and_a_checkpoint_change_no_bit,
        test_python_soak.test_resets_leak_nothing,
    ],
    ids=lambda scenario: scenario.__name__.removeprefix("test_"),
)
def test_as_on_gloo(pool, scenario):
    scenario(pool)
    assert_on_nccl(pool.jobs[0])


def test_a_real_fine_tune_changes_no_bit(pool, monkeypatch):
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(
        hub.try_to_load_from_cache("distilbert/distilgpt2", "model.safetensors"), str
    ):
        pytest.skip("distilbert/distilgpt2 is not in this machine's Hugging Face cache")
    monkeypatch.syspath_prepend(ROOT / "tests/long/finetune")
    import test_finetune

    pool.env["HF_HUB_OFFLINE"] = "1"
    test_finetune.test_at_a_fixed_size_faults_change_no_bit(pool)
    assert_on_nccl(pool.jobs[0])


def test_the_example(pool):
    pool.add("abc")
    program = [sys.executable, ROOT / "examples/elastic_train.py", "--step-time=0.02"]
    job = pool.submit("--min 2 --max 3 --blacklist-after 0 --backoff 0", program)
    job.says("world 3 from step 0")
    until(lambda: '"loss"' in pool.do("events", job.id, "--json"), job.logs)
    victim, *survivors = job.pids()
    os.kill(victim, signal.SIGKILL)
    job.says("world [23] from step [1-9]")
    assert set(survivors) <= set(job.pids())

    status = json.loads(pool.do("wait", job.id, "--json"))
    assert status["failures"] == 1
    assert min(result["accuracy"] for result in status["results"]) > 0.9
    assert_on_nccl(job)


@needs_gpu
def test_a_rank_whose_cuda_context_is_spoilt_is_named_and_replaced(pool):
    pool.add("abc")
    training = Training(pool, "--min 1 --max 3")
    status = training.steady(3)
    victim = pids_of(status)[1]
    training.order(victim, "index past the end")
    status = replaces(training, status, victim)
    assert (status["failures"], status["last_failure"]["rank"]) == (1, 1)
    assert "device-side assert triggered" in status["last_failure"]["message"]
    training.finish()


@needs_gpu
@pytest.mark.parametrize("rank", [0, 2])
def test_survivors_outlive_a_death_while_nccl_starts(pool, rank):
    pool.add("abc")
    training = Training(pool, "--min 1 --max 3")
    status = training.steady(3)
    pids = pids_of(status)
    training.order(pids[rank], "die as NCCL starts")
    training.order(pids[1], "raise")
    replaces(training, status, pids[rank])
    training.finish()


WAITS_ALONE = """
import datetime, os, time, torch, torch.distributed as dist, muster.torch

@muster.torch.elastic(timeout=datetime.timedelta(seconds=8))
def train(state):
    ones = torch.ones(1, device=muster.torch.device())
    dist.all_reduce(ones)
    while dist.get_rank() == 1 and os.environ["MUSTER_GENERATION"] == "0":
        if muster._agent.connect().poll():
            break
        time.sleep(0.01)
    dist.all_reduce(ones)
    state.commit()
    return ones.item()

print("began")
train(muster.torch.State())
"""


def test_a_collective_that_times_out_resets_the_job_in_place(pool):
    pool.add("ab")
    job = pool.submit("--min 2 --max-failures 1", [sys.executable, "-c", WAITS_ALONE])
    status = json.loads(pool.do("wait", job.id, "--json"))
    assert status["results"] == [4, 4]
    failure = status["last_failure"]
    assert (failure["kind"], failure["rank"]) == ("hang", 1)
    assert re.search("timeout|timed out", job.logs(), re.IGNORECASE)
    assert job.logs().count("began") == 2
