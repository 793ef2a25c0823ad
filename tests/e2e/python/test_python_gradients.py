"""A commit between micro-batches loses no gradient and no sample."""

import pytest
from pool import until
from script_support import results_of, submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

# Each sample adds one to its own weight.
COUNTS = """
import contextlib
from torch.distributed.device_mesh import init_device_mesh

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.uses = torch.nn.Parameter(torch.zeros(48, 50))

    def forward(self, share):
        return -self.uses[share, 1].sum() * dist.get_world_size()

habit, sampler = sys.argv[1], ElasticSampler(48, global_batch_size=2)

def build(model):
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=1)}

@elastic
def train(state):
    if habit == "sharded":
        from torch.distributed.fsdp import fully_shard

        parts = build(fully_shard(Model(), mesh=init_device_mesh("cpu", (dist.get_world_size(),))))
        state.shard(**parts)
        model, optimizer = parts.values()
    else:
        model, optimizer = DistributedDataParallel(state.model), state.optimizer
    optimizer.zero_grad()
    while sampler.epoch < 1:
        for share in sampler:
            sampler.advance()
            is_last = sampler.position % 16 == 0
            if habit == "sharded":
                model.set_requires_gradient_sync(is_last)
            with contextlib.nullcontext() if is_last or habit == "sharded" else model.no_sync():
                model(share).backward()
            if is_last:
                optimizer.step(), optimizer.zero_grad(set_to_none=False)
            if sampler.position == 20 and dist.get_world_size() == 2:
                open("midway", "w").close()
                while not muster._agent.connect().poll():
                    time.sleep(0.01)
            if sampler.position == 38:
                die_once()
            if habit != "never after a step" or sampler.position % 16 == 4:
                state.commit()
    uses = next(model.parameters())
    return getattr(uses, "full_tensor", uses.detach)()[:, 1].tolist()

items = {} if habit == "sharded" else build(Model())
train(State(sampler=sampler, checkpoint="state.pt", checkpoint_every=1, **items))
"""


@pytest.mark.parametrize(
    "habit",
    [
        "after each",
        pytest.param("never after a step", marks=pytest.mark.long),
        pytest.param("sharded", marks=pytest.mark.long),
    ],
)
def test_through_a_drain_and_a_checkpoint(pool, habit):
    pool.add("ab")
    job = submit(pool, "--min 1 --max 2", COUNTS, habit)
    until((pool.dir / "midway").exists, job.logs)
    pool.do("drain", "b")
    assert results_of(job) == [[1] * 48]
    assert job.status()["generation"] == 2
