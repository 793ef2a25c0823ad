"""Training with DeepSpeed's ZeRO, whose checkpoints load only at the size that wrote them.

    muster run --min 4 -- python deepspeed_train.py --checkpoints run

Each step's batch depends only on the step's number, and the ranks share it out.
"""

import argparse
import time

import deepspeed
import torch
from torch import nn

FEATURES, GLOBAL_BATCH, SAVE_EVERY = 16, 48, 10
CONFIG = {
    "train_batch_size": GLOBAL_BATCH,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", required=True, help="a folder that all hosts see")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--step-time", type=float, default=0.0, help="seconds to add to each step")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, FEATURES))
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=CONFIG
    )
    engine.load_checkpoint(args.checkpoints)  # If there is one.
    rank, world = engine.global_rank, engine.world_size

    for step in range(engine.global_steps + 1, args.steps + 1):
        time.sleep(args.step_time)
        batch = torch.randn(GLOBAL_BATCH, FEATURES, generator=torch.Generator().manual_seed(step))
        inputs = batch[rank::world].to(engine.device)
        loss = (engine(inputs) - inputs.sin()).square().mean()
        engine.backward(loss)
        engine.step()
        if rank == 0:
            print(f"step {step} on {world} ranks, loss {loss.item():.9f}")
        if step % SAVE_EVERY == 0 or step == args.steps:
            engine.save_checkpoint(args.checkpoints)


if __name__ == "__main__":
    main()
