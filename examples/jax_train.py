"""Data-parallel training with JAX, which resumes at any size that divides the batch.

    muster run --min 1 --max 4 -- python jax_train.py --checkpoint run.npz

Each step's batch depends only on the step's number, and the devices share it out.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import reached_preemption_sync_point
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FEATURES, GLOBAL_BATCH, SAVE_EVERY = 16, 48, 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, required=True, help="a file that all hosts see")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--step-time", type=float, default=0.0, help="seconds to add to each step")
    return parser.parse_args()


def loss_of(weights: Any, inputs: Any) -> Any:
    return ((jax.numpy.tanh(inputs @ weights) - jax.numpy.sin(inputs)) ** 2).mean()


def update(weights: Any, inputs: Any) -> Any:
    loss, gradient = jax.value_and_grad(loss_of)(weights, inputs)
    return weights - 0.5 * gradient, loss


def save(path: Path, step: int, weights: Any) -> None:
    draft = path.with_suffix(".draft.npz")
    np.savez(draft, step=step, weights=weights)
    draft.replace(path)


def main() -> None:
    args = parse_arguments()
    jax.distributed.initialize()
    mesh = Mesh(np.array(jax.devices()), "data")
    whole, shared = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))
    train_step = jax.jit(update, out_shardings=whole)
    done, weights = 0, np.zeros((FEATURES, FEATURES), np.float32)
    if args.checkpoint.exists():
        saved = np.load(args.checkpoint)
        done, weights = int(saved["step"]), saved["weights"]
    weights = jax.device_put(weights, whole)

    for step in range(done + 1, args.steps + 1):
        time.sleep(args.step_time)
        batch = np.random.default_rng(step).standard_normal((GLOBAL_BATCH, FEATURES), np.float32)
        inputs = jax.make_array_from_callback(batch.shape, shared, batch.__getitem__)
        weights, loss = jax.block_until_ready(train_step(weights, inputs))
        # After muster's notice, this is true in all ranks at the same step.
        must_stop = reached_preemption_sync_point(step)
        if jax.process_index() == 0:
            print(f"step {step} on {jax.process_count()} ranks, loss {float(loss):.9f}")
            if must_stop or step % SAVE_EVERY == 0 or step == args.steps:
                save(args.checkpoint, step, weights)
        if must_stop:
            sys.exit(0)


if __name__ == "__main__":
    main()
