"""Trains a tiny Llama with Hugging Face's Trainer and datasets, and resumes from checkpoints."""

import argparse
import os
import time

from datasets import Dataset  # type: ignore[import-not-found, unused-ignore]
from step_log import StepLog
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint

CHECKPOINTS = "checkpoints"


class NoteSteps(TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self, log: StepLog, pause: float) -> None:
        self.log, self.pause = log, pause

    def on_step_end(self, *_: object, **__: object) -> None:
        self.log.note()
        time.sleep(self.pause)


def tokenize(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
    tokens = [list(text.encode().ljust(32)) for text in batch["text"]]
    return {"input_ids": tokens, "labels": tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save-every", type=int, required=True, help="steps")
    parser.add_argument("--pause", type=float, required=True, help="seconds after each step")
    arguments = parser.parse_args()
    settings = TrainingArguments(
        CHECKPOINTS,
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=100_000,
        per_device_train_batch_size=2,
        save_steps=arguments.save_every,
        save_total_limit=2,
        report_to=[],
        disable_tqdm=True,
    )
    texts = Dataset.from_dict({"text": [f"{n} squared is {n * n}" for n in range(256)]})
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    log = StepLog(settings.process_index, settings.world_size)
    trainer = Trainer(
        AutoModelForCausalLM.from_config(config),
        settings,
        train_dataset=texts.map(tokenize, batched=True, remove_columns="text"),
        callbacks=[NoteSteps(log, arguments.pause)],
    )
    os.makedirs(CHECKPOINTS, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(CHECKPOINTS))


if __name__ == "__main__":
    main()
