"""Data-parallel training that recovers in place: survivors keep their process and their state.

    muster run --min 2 --max 8 -- python elastic_train.py
    torchrun --standalone --nproc-per-node 2 elastic_train.py
    python elastic_train.py

Each step's batch is the same at any world size, and the ranks share it out. So however often the
job resets, and to whatever sizes, it ends with the same weights, up to rounding.
"""

import argparse
import time
from pathlib import Path

import muster
import muster.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

FEATURES = 32
CLASSES = 8
SAMPLES = 2000
GLOBAL_BATCH = 128


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small classifier, elastically.")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument(
        "--checkpoint",
        type=Path,
        metavar="PATH",
        help="for when no rank survives; every host must see the same file",
    )
    parser.add_argument("--no-copy", action="store_true", help="commit without copying the weights")
    parser.add_argument(
        "--step-time",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="add this to each step, to stand for a bigger model",
    )
    return parser.parse_args()


def make_dataset() -> TensorDataset:
    """Noisy points round one centre for each class."""
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(CLASSES, FEATURES, generator=generator)
    labels = torch.randint(CLASSES, (SAMPLES,), generator=generator)
    noise = torch.randn(SAMPLES, FEATURES, generator=generator)
    return TensorDataset(centres[labels] + 1.5 * noise, labels)


def say_why(view: muster.View) -> None:
    print(f"leaving generation {view.generation}: {view.cause}")


def device_can_add(view: muster.View) -> bool:
    return torch.ones(8, device=muster.torch.device()).sum().item() == 8


def evaluate(model: nn.Module, dataset: TensorDataset) -> float:
    inputs, labels = (tensor.to(muster.torch.device()) for tensor in dataset.tensors)
    with muster.pause_watch(600), torch.no_grad():
        return float((model(inputs).argmax(1) == labels).float().mean())


@muster.torch.elastic(finalize=say_why, health_check=device_can_add)
def train(
    state: muster.torch.State, dataset: TensorDataset, args: argparse.Namespace
) -> dict[str, float]:
    rank, world, device = dist.get_rank(), dist.get_world_size(), muster.torch.device()
    ddp = DistributedDataParallel(state.model)
    if rank == 0:
        print(f"world {world} from step {state.step}")
    while state.sampler.epoch < args.epochs:
        for inputs, labels in state.sampler.loader(dataset):
            time.sleep(args.step_time)
            # Shares differ in size, so each sample is weighed by the whole batch, not by its share.
            loss = nn.functional.cross_entropy(
                ddp(inputs.to(device)), labels.to(device), reduction="sum"
            )
            loss = loss * world / state.sampler.current_batch_size  # DDP divides by the world.
            state.optimizer.zero_grad()
            loss.backward()
            state.optimizer.step()
            state.scheduler.step()
            state.sampler.advance()
            state.step += 1
            if state.step % 10 == 0:
                muster.report(step=state.step, world=world, loss=loss.item())
            # Last, since a reset leaves from here and does not take the step again.
            state.commit()
    return {"steps": state.step, "accuracy": evaluate(state.model, dataset)}


def main() -> None:
    args = parse_arguments()
    dataset = make_dataset()
    muster.report_dataset("noisy-centres", "seed-0")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, CLASSES))
    model.to(muster.torch.device())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    state = muster.torch.State(
        model=model,
        optimizer=optimizer,
        scheduler=torch.optim.lr_scheduler.StepLR(optimizer, step_size=100, gamma=0.5),
        sampler=muster.torch.ElasticSampler(dataset, global_batch_size=GLOBAL_BATCH),
        step=0,
        checkpoint=args.checkpoint,
        copy=not args.no_copy,
    )
    result = train(state, dataset, args)
    if dist.get_rank() == 0:
        print(f"accuracy {result['accuracy']:.4f} after {result['steps']} steps")


if __name__ == "__main__":
    main()
