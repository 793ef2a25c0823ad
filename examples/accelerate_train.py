"""Training with Hugging Face's accelerate, which resumes at any size that divides the batch.

    muster run --min 1 --max 4 -- python accelerate_train.py --checkpoints run

Each step's batch depends only on the step's number, and the ranks share it out.
"""

import argparse
import time
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn

FEATURES, GLOBAL_BATCH, SAVE_EVERY = 16, 48, 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=Path, required=True, help="a folder that all see")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--step-time", type=float, default=0.0, help="seconds to add to each step")
    return parser.parse_args()


def save(accelerator: Accelerator, folder: Path, step: int) -> None:
    """It gets its name only when it is whole."""
    accelerator.save_state(folder / "draft")
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        (folder / "draft").rename(folder / f"step-{step}")
    accelerator.wait_for_everyone()


def main() -> None:
    args = parse_arguments()
    # Without a GPU and without `cpu`, each rank would train alone.
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    rank, world = accelerator.process_index, accelerator.num_processes
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, FEATURES))
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))
    saves = args.checkpoints.glob("step-*")
    done = max((int(path.name.removeprefix("step-")) for path in saves), default=0)
    if done:
        accelerator.load_state(args.checkpoints / f"step-{done}")

    for step in range(done + 1, args.steps + 1):
        time.sleep(args.step_time)
        batch = torch.randn(GLOBAL_BATCH, FEATURES, generator=torch.Generator().manual_seed(step))
        inputs = batch[rank::world].to(accelerator.device)
        loss = (model(inputs) - inputs.sin()).square().mean()
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        mean = accelerator.reduce(loss.detach(), "mean")
        if accelerator.is_main_process:
            print(f"step {step} on {world} ranks, loss {mean.item():.9f}")
        if step % SAVE_EVERY == 0 or step == args.steps:
            save(accelerator, args.checkpoints, step)
    accelerator.end_training()


if __name__ == "__main__":
    main()
