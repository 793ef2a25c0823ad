"""Lightning by its other name, with validation, a linked last.ckpt and a notice by SIGUSR1."""

import signal

import pytorch_lightning as pl
import torch
from muster.lightning import MusterCallback


class Line(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        print(f"step {self.global_step + 1} on 1 ranks")
        return self.line(batch).square().mean()

    def validation_step(self, batch):
        self.log("val/loss", self.line(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


# The first epoch is the best for good.
best = pl.callbacks.ModelCheckpoint("saved", "best", monitor="epoch", save_last="link")
callbacks = [best, MusterCallback(notice_signal=signal.SIGUSR1)]
trainer = pl.Trainer(max_epochs=-1, callbacks=callbacks, logger=False, enable_progress_bar=False)
data = torch.utils.data.DataLoader(torch.ones(5, 1))
trainer.fit(Line(), data, data)
