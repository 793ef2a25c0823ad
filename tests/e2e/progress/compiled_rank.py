"""Prints all that PyTorch's compiler makes of a script, and what the script computes."""

import pickle
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch._dynamo.utils import counters
from torch.nn.parallel import DistributedDataParallel

graphs = []


def backend(graph, inputs):
    graphs.append(len(graph.graph.nodes))
    return graph.forward


class Plain(torch.optim.Optimizer):
    """Has no break in its step, unlike PyTorch's own."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    def step(self):
        for each in self.param_groups[0]["params"]:
            each.data -= 0.01 * each.grad


@torch.compile(backend=backend)
def whole_step(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    total = loss.detach().clone()
    dist.all_reduce(total, async_op=True).wait()
    return total + 1


@torch.compile(backend=backend)
def awaits(work, tensor):
    work.wait()
    return tensor.wait() + 1


@torch.compile(backend=backend, fullgraph=True)
def step_in_one_graph(plain):
    plain.step()


@torch.compile(backend=backend)
def reduces(tensor):
    dist.all_reduce(tensor)
    dist.barrier()
    return tensor + 1


dist.init_process_group("gloo")
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)))
optimizer = torch.optim.Adam(model.parameters())
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print([whole_step(torch.rand(3, 4)).item() for _ in range(5)])
    ones = torch.ones(1)
    print(awaits(dist.barrier(async_op=True), funcol.all_reduce(ones, "sum", dist.group.WORLD)))
    print(reduces(ones))
    plain = Plain(model.parameters())
    model(torch.rand(3, 4)).sum().backward()
    step_in_one_graph(plain)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        torch.nn.Linear(4, 4)(torch.rand(3, 4)).sum().backward()
print(graphs, counters["stats"], sorted({each.category.__name__ for each in caught}))
print([each.tolist() for each in model.parameters()], torch.rand(1))
print(pickle.loads(pickle.dumps(torch.save)) is torch.save)
dist.destroy_process_group()
