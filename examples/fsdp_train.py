"""Sharded training with FSDP2, which goes on from the hosts' memory after a fault, at any size.

    muster run --min 1 --max 8 -- python fsdp_train.py --checkpoint run.pt

Each step's batch depends only on the step's number, and the ranks share it out.
"""

import argparse
import time
from pathlib import Path

import muster.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

FEATURES = 32
GLOBAL_BATCH = 128


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fit a small sharded model, elastically.")
    parser.add_argument("--steps", type=int, default=200, help="stop after this step")
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="PATH",
        help="for when no commit is in memory; every host must see the same file",
    )
    parser.add_argument(
        "--step-time",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="add this to each step, to stand for a bigger model",
    )
    return parser.parse_args()


@muster.torch.elastic()
def train(state: muster.torch.State, args: argparse.Namespace) -> None:
    rank, world, device = dist.get_rank(), dist.get_world_size(), muster.torch.device()
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, FEATURES))
    fully_shard(model, mesh=init_device_mesh(device.type, (world,)))
    optimizer = torch.optim.AdamW(model.parameters())
    state.shard(model, optimizer)
    while state.step < args.steps:
        time.sleep(args.step_time)
        generator = torch.Generator().manual_seed(state.step)
        inputs = torch.randn(GLOBAL_BATCH, FEATURES, generator=generator)[rank::world].to(device)
        # Shares differ in size, so each sample is weighed by the whole batch. FSDP averages.
        loss = (model(inputs) - inputs.sin()).square().sum() * world / GLOBAL_BATCH
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        state.step += 1
        if rank == 0 and state.step % 10 == 0:
            print(f"step {state.step} on {world} ranks, loss {loss.item():.4f}")
        state.commit()


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    train(muster.torch.State(step=0, checkpoint=args.checkpoint), args)


if __name__ == "__main__":
    main()
