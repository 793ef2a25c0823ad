"""A script for each trainer, with the same options, for forked_job."""

import os
import random

import lightning.pytorch as pl
import muster.huggingface
import muster.lightning
import numpy as np
import torch
import transformers
from forked_job import loss_of, note
from torch.utils.data import DataLoader


def seed_by_rank():
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(100 + int(os.environ["RANK"]))


def huggingface(
    start,
    samples=64,
    data=None,
    batch=4,
    epochs=2,
    steps=-1,
    accumulate=1,
    workers=0,
    persistent=False,
    shuffle=True,
    drop_last=False,
    save_every=0,
    evaluates=None,
    seeds_by_rank=False,
    notice_in_evaluation=False,
    trainer_class=transformers.Trainer,
    make_scheduler=None,
    callbacks=(),
    is_inexact=False,
    **more,
):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.zeros(samples))

        def forward(self, x, return_loss=True):
            if not self.training:
                if notice_in_evaluation:
                    start.give_notice()
                return {"loss": self.weights.sum().detach()}
            step, rate = trainer.state.global_step + 1, trainer.optimizer.param_groups[0]["lr"]
            start.reach(step)
            return {"loss": loss_of(self.weights, x, step=step, epoch=hooks.epoch, rate=rate)}

    class Hooks(transformers.TrainerCallback):
        epoch = None

        def on_train_begin(self, *_, **__):
            if seeds_by_rank:
                seed_by_rank()

        def on_epoch_end(self, args, state, *_, **__):
            note("epoch end", step=state.global_step)

        def on_evaluate(self, args, state, *_, **__):
            note("evaluation", step=state.global_step)

    class Trainer(trainer_class):
        def _run_epoch(self, **given):
            # The state's epoch does not tell where a stream without a length is.
            hooks.epoch = given["epoch"]
            super()._run_epoch(**given)

    settings = {
        "per_device_train_batch_size": batch,
        "num_train_epochs": epochs,
        "max_steps": steps,
        "gradient_accumulation_steps": accumulate,
        "dataloader_num_workers": workers,
        "dataloader_persistent_workers": persistent,
        "dataloader_drop_last": drop_last,
        "dataloader_pin_memory": False,
        "train_sampling_strategy": "random" if shuffle else "sequential",
        "save_strategy": "steps" if save_every else "no",
        "save_steps": save_every or 500,
        "eval_strategy": {None: "no", "epoch": "epoch"}.get(evaluates, "steps"),
        "eval_steps": evaluates if isinstance(evaluates, int) else None,
        "learning_rate": 1.0,
    }
    arguments = transformers.TrainingArguments(
        "saved", use_cpu=True, report_to=[], disable_tqdm=True, **settings | more
    )

    def collate(items):
        return {"x": torch.tensor([i["x"] if isinstance(i, dict) else i for i in items])}

    hooks = Hooks()
    model, optimizers = Model(), (None, None)
    if make_scheduler:
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
        optimizers = optimizer, make_scheduler(optimizer)
    trainer = Trainer(
        model,
        arguments,
        data_collator=collate,
        train_dataset=list(range(samples)) if data is None else data,
        eval_dataset=[0, 1],
        callbacks=[hooks, *callbacks],
        optimizers=optimizers,
    )
    if start.has_callback:
        trainer.add_callback(muster.huggingface.MusterCallback(allow_inexact_resize=is_inexact))
    trainer.train(resume_from_checkpoint=muster.huggingface.last_checkpoint("saved"))
    note("weights", values=trainer.model.weights.tolist(), step=trainer.state.global_step)


def lightning(
    start,
    samples=64,
    data=None,
    batch=4,
    epochs=2,
    steps=-1,
    accumulate=1,
    workers=0,
    persistent=False,
    shuffle=True,
    drop_last=False,
    save_every=0,
    evaluates=None,
    seeds_by_rank=False,
    notice_in_evaluation=False,
    loader=None,
    schedule="linear",
    callbacks=(),
    is_inexact=False,
    fetches=False,
    **more,
):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.zeros(samples))

        def configure_optimizers(self):
            optimizer, schedulers = (
                torch.optim.SGD(self.parameters(), lr=1.0),
                torch.optim.lr_scheduler,
            )
            if schedule == "by epoch":
                return [optimizer], [schedulers.StepLR(optimizer, 1, 0.5)]
            total = self.trainer.estimated_stepping_batches
            if schedule == "linear":
                scheduler = schedulers.LambdaLR(optimizer, lambda step: 1 - step / total)
            else:
                scheduler = schedulers.OneCycleLR(optimizer, 1.0, total_steps=total)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

        def on_train_start(self):
            if seeds_by_rank:
                seed_by_rank()

        def training_step(self, x):
            step, rate = self.global_step + 1, self.optimizers().param_groups[0]["lr"]
            start.reach(step)
            x = x["x"] if isinstance(x, dict) else x
            return loss_of(self.weights, x, step=step, epoch=self.current_epoch, rate=rate)

        def validation_step(self, x):
            if notice_in_evaluation:
                start.give_notice()

        def on_validation_end(self):
            note("evaluation", step=self.global_step)

        def on_train_epoch_end(self):
            note("epoch end", step=self.global_step)

        def on_train_end(self):
            note("train end")

    class Fetches(Model):
        def training_step(self, dataloader_iter):
            return super().training_step(next(dataloader_iter)[0])

    class Data(pl.LightningDataModule):
        def train_dataloader(self):
            if loader:
                return loader()
            return DataLoader(
                list(range(samples)) if data is None else data,
                batch,
                shuffle=shuffle and not isinstance(data, torch.utils.data.IterableDataset),
                num_workers=workers,
                persistent_workers=persistent,
                drop_last=drop_last,
            )

        def val_dataloader(self):
            return DataLoader([0, 1])

    pl.seed_everything(0)
    # It is set on import, which came before the fork.
    pl.utilities.rank_zero_only.rank = int(os.environ["RANK"])
    saver = pl.callbacks.ModelCheckpoint(
        "saved", save_last=True, every_n_train_steps=save_every or None
    )
    settings = {
        "max_epochs": epochs if steps < 0 else None,
        "max_steps": steps,
        "accumulate_grad_batches": accumulate,
        "limit_val_batches": 1 if evaluates else 0,
        "val_check_interval": evaluates if isinstance(evaluates, int) else None,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    ours = muster.lightning.MusterCallback(allow_inexact_resize=is_inexact)
    # With one rank this is not DDP, and has a different sampler.
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=start.size,
        callbacks=[saver, *callbacks, *[ours] * start.has_callback],
        **settings | more,
    )
    model = Fetches() if fetches else Model()
    trainer.fit(model, Data(), ckpt_path="last")
    note("weights", values=model.weights.tolist(), step=trainer.global_step)
