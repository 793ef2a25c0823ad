"""Fits a small network to a curve with Lightning's Trainer, resuming if it can.

    muster run --hosts 1:4 -- python examples/lightning_train.py --checkpoints curve

With --muster-callback, a planned reset loses no step.
"""

import argparse
import os

import lightning.pytorch as pl
import torch
from muster.lightning import MusterCallback, last_checkpoint
from torch.utils.data import DataLoader, TensorDataset


class Curve(pl.LightningModule):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.print(f"step {self.global_step + 1} on {self.trainer.world_size} ranks")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--checkpoints", required=True, help="a folder that every host sees")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-every", type=int, default=200)
    parser.add_argument("--accumulate", type=int, default=1, help="batches to a step")
    parser.add_argument("--muster-callback", action="store_true")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    pl.seed_everything(0)
    callbacks: list[pl.Callback] = [
        pl.callbacks.ModelCheckpoint(
            arguments.checkpoints, save_last=True, every_n_train_steps=arguments.save_every
        )
    ]
    if arguments.muster_callback:
        callbacks.append(MusterCallback())
    trainer = pl.Trainer(
        strategy="ddp",
        # Lightning insists that these match the launcher's, which change with every resize.
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        num_nodes=int(os.environ.get("GROUP_WORLD_SIZE", "1")),
        max_steps=arguments.steps,
        accumulate_grad_batches=arguments.accumulate,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
    )
    x = torch.linspace(-3, 3, 4096).unsqueeze(1)
    data = DataLoader(TensorDataset(x, x.sin()), batch_size=32, shuffle=True)
    trainer.fit(Curve(), data, ckpt_path=last_checkpoint(arguments.checkpoints))
    print(f"finished at step {trainer.global_step}")


if __name__ == "__main__":
    main()
