"""Trains a tiny Hugging Face Llama with FSDP2, and resumes from distributed checkpoints."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from step_log import StepLog
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

CHECKPOINTS = Path("checkpoints")
STEPS = 100_000


class Training:
    def __init__(self) -> None:
        config = LlamaConfig(
            vocab_size=256,
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=2,
        )
        self.model = AutoModelForCausalLM.from_config(config)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for layer in self.model.model.layers:
            fully_shard(layer, mesh=mesh)
        fully_shard(self.model, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self.step = 0

    def state_dict(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "step": self.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(
            self.model,
            self.optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        self.step = state["step"]

    def take_step(self) -> None:
        batch = torch.randint(256, (2, 32))
        self.optimizer.zero_grad()
        self.model(input_ids=batch, labels=batch).loss.backward()
        self.optimizer.step()
        self.step += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save-every", type=int, required=True, help="steps; 0 for never")
    parser.add_argument("--pause", type=float, required=True, help="seconds after each step")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    training = Training()
    # The metadata is written last.
    if whole := sorted(CHECKPOINTS.glob("*/.metadata")):
        dcp.load({"training": training}, checkpoint_id=whole[-1].parent)  # type: ignore[attr-defined]
    log = StepLog(dist.get_rank(), dist.get_world_size())
    while training.step < STEPS:
        training.take_step()
        log.note()
        if arguments.save_every and training.step % arguments.save_every == 0:
            folder = CHECKPOINTS / f"{training.step:06}"
            dcp.save({"training": training}, checkpoint_id=folder)  # type: ignore[attr-defined]
        time.sleep(arguments.pause)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
