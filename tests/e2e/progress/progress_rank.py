"""A training script that knows nothing of muster, unless it is told to recover in place.

It logs each step, and dies, hangs or ends when a file says so.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--wrap", choices=["none", "ddp", "fsdp"], default="ddp")
parser.add_argument("--optimizer", default="Adam")
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--slow-rank", type=int, default=-1)
parser.add_argument("--in-place", action="store_true")
args = parser.parse_args()
# PyTorch 2.6's stream for the CPU lacks two methods that FSDP calls. Later they do nothing.
for method in "record_event", "wait_event":
    if not hasattr(torch.cpu.Stream, method):
        setattr(torch.cpu.Stream, method, lambda *_: torch.cpu.Event())


def build():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    return model, getattr(torch.optim, args.optimizer)


def take_step(model, optimizer, step):
    """Returns whether to go on."""
    began, rank = time.time(), int(os.environ["RANK"])
    if Path(f"hang-{os.getpid()}").exists():
        time.sleep(1000)
    time.sleep(0.15 if rank == args.slow_rank else 0.05)
    optimizer.zero_grad()
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()
    ends = torch.tensor(float(Path("end").exists()))
    if args.slow_rank < 0 and args.wrap != "none":
        dist.all_reduce(ends)
    with open(f"steps-{rank}", "a") as log:
        print(step, began, time.time(), os.environ["MUSTER_GENERATION"], file=log)
    return not ends


def restarting():
    model, kind = build()
    if args.wrap != "none":
        dist.init_process_group("gloo")
        model = DistributedDataParallel(model) if args.wrap == "ddp" else fully_shard(model)
    optimizer, step = kind(model.parameters(), lr=1e-3), 0
    if Path("checkpoint").exists():
        saved = torch.load("checkpoint")
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    while take_step(model, optimizer, step := step + 1):
        if args.save_every and step % args.save_every == 0 and os.environ["RANK"] == "0":
            torch.save({"optimizer": optimizer.state_dict(), "step": step}, "saving")
            os.rename("saving", "checkpoint")


def in_place():
    import muster.torch

    model, kind = build()
    state = muster.torch.State(model=model, optimizer=kind(model.parameters(), lr=1e-3), step=0)

    @muster.torch.elastic
    def train(state):
        wrapped = DistributedDataParallel(model)
        while take_step(wrapped, state.optimizer, state.step + 1):
            state.step += 1
            if state.step % args.save_every == 0:
                state.commit()

    train(state)


in_place() if args.in_place else restarting()
