"""An ordinary elastic Horovod script, with nothing of muster's in it.

    muster horovodrun -np 2 --min-np 1 --host-discovery-script 'cat hosts' \\
        python examples/horovod_train.py

Add lines such as `localhost:2` to `hosts`, change them or kill a rank, and training goes on.
"""

import argparse
import time

import horovod.torch as hvd  # type: ignore[import-not-found]
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits a line, on however many ranks there are.")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--step-seconds", type=float, default=0.05)
    arguments = parser.parse_args()

    hvd.init()
    model = torch.nn.Linear(8, 1)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.05), named_parameters=model.named_parameters()
    )

    def train(state: hvd.elastic.TorchState) -> None:
        while state.step < arguments.steps:
            inputs = torch.randn(32, 8)
            loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(arguments.step_seconds)
            state.step += 1
            if hvd.rank() == 0 and state.step % 20 == 0:
                print(f"step {state.step} on {hvd.size()} ranks: loss {loss.item():.6f}")
            state.commit()

    hvd.elastic.run(train)(hvd.elastic.TorchState(model, optimizer, step=0))


if __name__ == "__main__":
    main()
