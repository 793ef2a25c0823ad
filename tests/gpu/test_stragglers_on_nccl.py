"""The hooks time waits on the GPU, and change nothing there."""

import re
import sys

import pytest
from gpu_pool import assert_on_nccl, needs_gpu

# Rank 1's GPU is slow, and no rank's Python ever waits for its own.
TRAINS = """
import sys, time, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)).to(device)
if sys.argv[1] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif sys.argv[1] == "fsdp2":
    fully_shard(model[0])
    fully_shard(model)
optimizer = torch.optim.SGD(model.parameters())
batch, seconds = torch.ones(8, device=device), 0.15 if dist.get_rank() == 1 else 0.02
while True:
    torch.cuda._sleep(int(seconds * 1.5e9)) if device == "cuda" else time.sleep(seconds)
    optimizer.zero_grad()
    model(batch).sum().backward()
    if sys.argv[1] == "by hand":
        for weights in model.parameters():
            dist.all_reduce(weights.grad)
    optimizer.step()
"""
CAPTURES = """
import torch, torch.distributed as dist
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
torch.manual_seed(0)
model, batch = torch.nn.Linear(8, 8).cuda(), torch.rand(4, 8).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
def step(forward):
    optimizer.zero_grad()
    forward(batch).square().sum().backward()
    dist.all_reduce(model.weight.grad)
    optimizer.step()
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(5):
        step(model)
with torch.cuda.graph(graph, stream=side):
    step(model)
torch.cuda.current_stream().wait_stream(side)
compiled = torch.compile(model, backend="cudagraphs")
for _ in range(5):
    graph.replay()
for _ in range(5):
    step(compiled)
print("weights", model.weight.tolist())
del graph
dist.destroy_process_group()
"""


@pytest.mark.parametrize("way", ["ddp", "fsdp2", "by hand"])
def test_the_rank_with_a_slow_gpu_is_the_straggler(pool, way):
    pool.add("ab")
    job = pool.submit(
        "--min 2 --max-failures 0 --preload none", [sys.executable, "-c", TRAINS, way]
    )
    job.until(lambda status: (status["step"] or 0) > 100)
    assert job.says(r"rank (\d) on \w is a straggler")[1] == "1"
    assert "[muster: " not in job.logs()
    assert_on_nccl(job)


@needs_gpu
def test_cuda_graphs_give_the_same_with_the_hooks_as_without(pool):
    pool.add("a")
    printed = []
    for hooks in "on", "off":
        flags = f"--min 1 --max-failures 0 --preload none --python-hooks {hooks}"
        job = pool.submit(flags, [sys.executable, "-c", CAPTURES])
        assert job.wait() == 0 and "[muster: " not in job.logs()
        printed += re.findall("weights .*", job.logs())
    assert printed[0] == printed[1]
