"""Trains with DDP for ever, and notes in the shared file `steps` when each begins and ends.

With the argument "in-place" it recovers in place, and otherwise it resumes from a checkpoint.
"""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import muster
import muster.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = os.open("steps", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
CHECKPOINT = Path("checkpoint")


def train(state):
    generation, host = os.environ["MUSTER_GENERATION"], os.environ["MUSTER_HOST"]
    store = "{MASTER_ADDR} {MASTER_PORT}".format_map(os.environ)
    print(f"generation {generation} on {os.environ['GLOO_SOCKET_IFNAME']} with store {store}")
    ddp = DistributedDataParallel(state.model)
    world = dist.get_world_size()
    while True:
        time.sleep(0.1)
        os.write(STEPS, f"begin {generation} {host} {state.step}\n".encode())
        ddp.zero_grad()
        # The gradient is the mean of the ranks' inputs, so it shows that each has taken part.
        ddp(torch.tensor([[dist.get_rank() + 1.0]])).sum().backward()
        assert (state.model.weight.grad - (world + 1) / 2).abs().max() < 1e-5
        os.write(STEPS, f"end {generation} {host} {state.step}\n".encode())
        state.step += 1
        state.commit()


def train_cold(model):
    def commit():
        muster.heartbeat(state.step)
        if dist.get_rank() == 0:
            draft = Path(f"draft-{os.getpid()}")
            draft.write_text(str(state.step))
            draft.replace(CHECKPOINT)

    dist.init_process_group(
        "gloo", timeout=timedelta(seconds=int(os.environ.get("TIMEOUT", "1800")))
    )
    step = torch.tensor(int(CHECKPOINT.read_text()) if CHECKPOINT.exists() else 0)
    dist.broadcast(step, src=0)
    state = SimpleNamespace(model=model, step=step.item(), commit=commit)
    train(state)


model = torch.nn.Linear(1, int(os.environ.get("WEIGHTS", "1")), bias=False)
if sys.argv[1] == "in-place":
    muster.torch.elastic(backend="gloo")(train)(muster.torch.State(model=model, step=0))
else:
    train_cold(model)
