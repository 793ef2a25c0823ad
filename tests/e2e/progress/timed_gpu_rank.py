"""Real DDP, whose time passes on a stand-in GPU. Python runs ahead, and rank 1's GPU is slower."""

import time
from types import SimpleNamespace

import timed_gpu
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

LEAD_SECONDS = 1


def reduce_as_nccl(state, bucket):
    """The stream waits at the end of the backward pass, for the GPU that comes last."""
    latest = torch.tensor(cuda.main.done_at, dtype=torch.float64)
    dist.all_reduce(latest, dist.ReduceOp.MAX)
    engine = torch.autograd.Variable._execution_engine
    engine.queue_callback(lambda: cuda.main.run_until(latest.item()))
    future = torch.futures.Future()
    future.set_result(bucket.buffer())
    return future


dist.init_process_group("gloo")
model = DistributedDataParallel(torch.nn.Linear(2, 2))
model.register_comm_hook(None, reduce_as_nccl)
optimizer = torch.optim.SGD(model.parameters())
on_gpu = SimpleNamespace(is_cuda=True, device=timed_gpu.DEVICE, grad=None)
optimizer.param_groups.append({**optimizer.defaults, "params": [on_gpu]})
cuda = timed_gpu.make_cuda(time.monotonic)
for name in "is_initialized", "is_current_stream_capturing", "current_stream", "device", "Event":
    setattr(torch.cuda, name, getattr(cuda, name))
while True:
    cuda.main.run(0.18 if dist.get_rank() == 1 else 0.15)
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    time.sleep(max(cuda.main.done_at - time.monotonic() - LEAD_SECONDS, 0))
    assert not cuda.broken_rules, cuda.broken_rules
