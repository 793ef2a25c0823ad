"""Usage: gpt2_muster_rank.py MODEL_FOLDER TOKENS"""

import sys

import muster.torch
from gpt2_training import Training


@muster.torch.elastic(backend="gloo")
def train(state: muster.torch.State) -> None:
    training = Training(sys.argv[1], int(sys.argv[2]))
    state.shard(training.model, training.optimizer)
    while True:
        state.step += 1
        training.take_step(state.step)
        state.commit()


if __name__ == "__main__":
    train(muster.torch.State(step=0, checkpoint="run.pt"))
