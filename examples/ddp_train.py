"""Data-parallel training that can be stopped and resumed at any world size.

    torchrun --standalone --nproc-per-node 2 ddp_train.py --checkpoint model.pt

Each step's batch depends only on the step's number, and the ranks share it out. So however often
the job restarts, and at whatever sizes, it ends with the same weights, up to rounding.
"""

import argparse
import os
import time
import uuid
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.elastic.multiprocessing.errors import record
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
CLASSES = 8
GLOBAL_BATCH = 128


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small classifier with DDP.")
    parser.add_argument("--steps", type=positive, default=200, help="stop after this step")
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="PATH",
        help="save here and resume from here; every host must see the same file",
    )
    parser.add_argument("--checkpoint-every", type=positive, default=10, metavar="N")
    parser.add_argument("--log-every", type=positive, default=10, metavar="N")
    parser.add_argument(
        "--step-time",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="pad each step to this long, to stand for a bigger model",
    )
    return parser.parse_args()


def join_process_group() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def global_batch(step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy points round one fixed centre for each class."""
    centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(CLASSES, (GLOBAL_BATCH,), generator=generator)
    noise = torch.randn(GLOBAL_BATCH, FEATURES, generator=generator)
    return centres[labels] + 1.5 * noise, labels


def save(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Whenever this is killed, `path` holds a whole checkpoint: the old one or the new."""
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    path.parent.mkdir(parents=True, exist_ok=True)
    # A name of its own, since an earlier rank 0 that was cut off may still be writing.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            torch.save(state, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def resume(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the last step done. Rank 0 reads for all, as hosts may see the file change late."""
    message: list[Any] = [None]
    if dist.get_rank() == 0 and path.exists():
        message = [torch.load(path, map_location="cpu", weights_only=True)]
    dist.broadcast_object_list(message, src=0)
    state = message[0]
    if state is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])


def train(args: argparse.Namespace, device: torch.device) -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, CLASSES)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    done = resume(args.checkpoint, model, optimizer) if args.checkpoint else 0
    if done >= args.steps and rank == 0:
        print(f"{args.checkpoint} is at step {done} already; delete it to train again")
    ddp = DistributedDataParallel(model, device_ids=[device] if device.type == "cuda" else None)

    for step in range(done + 1, args.steps + 1):
        ends_at = time.monotonic() + args.step_time
        inputs, labels = (whole[rank::world].to(device) for whole in global_batch(step))
        # Shares differ in size, so each sample is weighed by the whole batch, not by its share.
        loss = nn.functional.cross_entropy(ddp(inputs), labels, reduction="sum") / GLOBAL_BATCH
        optimizer.zero_grad()
        (loss * world).backward()  # DDP averages over ranks, and the sum is wanted.
        optimizer.step()
        time.sleep(max(0.0, ends_at - time.monotonic()))

        is_last = step == args.steps
        if args.checkpoint and rank == 0 and (is_last or step % args.checkpoint_every == 0):
            save(args.checkpoint, model, optimizer, step)
        if is_last or step % args.log_every == 0:
            total = loss.detach()
            dist.all_reduce(total)
            if rank == 0:
                print(f"step {step} world {world} loss {total.item():.4f}", flush=True)


@record
def main() -> None:
    args = parse_arguments()
    train(args, join_process_group())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
