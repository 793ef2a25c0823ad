"""An elastic Horovod script whose one weight must always equal its step.

It notes each step in `steps`, waits before hvd.init while `slow` exists, rests between steps
while `pause` does, raises once `raise-PID` does, and ends once `stop` does.
"""

import json
import os
import time
from pathlib import Path

import horovod.torch as hvd
import torch

Path(f"imported-{os.getpid()}").touch()
while Path("slow").exists():
    time.sleep(0.02)
hvd.init()

model = torch.nn.Linear(1, 1, bias=False).double()
torch.nn.init.zeros_(model.weight)
optimizer = hvd.DistributedOptimizer(
    torch.optim.SGD(model.parameters(), lr=1), named_parameters=model.named_parameters()
)


def note(step):
    place = "rank", "size", "local_rank", "local_size", "cross_rank", "cross_size"
    entry = {name: getattr(hvd, name)() for name in place}
    entry |= {"pid": os.getpid(), "host": os.environ["HOROVOD_HOSTNAME"], "step": step}
    with open("steps", "a") as steps:
        steps.write(json.dumps({**entry, "weight": model.weight.item()}) + "\n")


@hvd.elastic.run
def train(state):
    while not hvd.broadcast_object(Path("stop").exists()):
        if hvd.broadcast_object(Path("pause").exists()):
            Path(f"paused-{os.getpid()}").touch()
            while Path("pause").exists():
                time.sleep(0.02)
        if Path(f"raise-{os.getpid()}").exists():
            raise ValueError("a planted error")
        optimizer.zero_grad()
        # The gradients differ, and average to -1 only if every rank takes part.
        share = 2 * (hvd.rank() + 1) / (hvd.size() + 1)
        (-share * model.weight.sum()).backward()
        optimizer.step()
        state.step += 1
        note(state.step)
        time.sleep(0.05)
        state.commit()


class State(hvd.elastic.TorchState):
    def sync(self):
        super().sync()
        print("synced", hvd.size())


train(State(model, optimizer, step=0))
