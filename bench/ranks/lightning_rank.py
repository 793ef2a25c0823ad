"""Trains a tiny classifier with Lightning's DDP, and resumes from checkpoints."""

import argparse
import os
import time

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from step_log import StepLog
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(pl.LightningModule):  # type: ignore[misc, unused-ignore]
    def __init__(self, pause: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8))
        self.pause = pause

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        inputs, labels = batch
        return nn.functional.cross_entropy(self.layers(inputs), labels)

    def on_train_start(self) -> None:
        self.step_log = StepLog(self.global_rank, self.trainer.world_size)

    def on_train_batch_end(self, *_: object) -> None:
        self.step_log.note()
        time.sleep(self.pause)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save-every", type=int, required=True, help="steps")
    parser.add_argument("--pause", type=float, required=True, help="seconds after each step")
    arguments = parser.parse_args()
    pl.seed_everything(0)
    data = TensorDataset(torch.randn(4096, 32), torch.randint(8, (4096,)))
    saver = ModelCheckpoint("checkpoints", save_last=True, every_n_train_steps=arguments.save_every)
    trainer = pl.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=1,
        num_nodes=int(os.environ["WORLD_SIZE"]),
        max_steps=100_000,
        callbacks=[saver],
        logger=False,
        enable_progress_bar=False,
    )
    loader = DataLoader(data, batch_size=16, shuffle=True)
    trainer.fit(Classifier(arguments.pause), loader, ckpt_path="last")


if __name__ == "__main__":
    main()
