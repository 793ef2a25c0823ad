"""Fine-tunes a Hugging Face GPT-2 with FSDP2 and AdamW, on random tokens."""

import os
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import GPT2LMHeadModel


class Training:
    def __init__(self, folder: str, tokens: int) -> None:
        self.model = GPT2LMHeadModel.from_pretrained(folder).train()
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for block in self.model.transformer.h:
            fully_shard(block, mesh=mesh)
        fully_shard(self.model, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self._tokens = tokens

    def take_step(self, number: int) -> None:
        """Notes it in the file that goodput_account.py reads."""
        began = time.time()
        batch = torch.randint(self.model.config.vocab_size, (1, self._tokens))
        self.optimizer.zero_grad()
        self.model(input_ids=batch, labels=batch).loss.backward()
        self.optimizer.step()
        facts = began, time.time(), number, dist.get_rank(), dist.get_world_size(), os.getpid()
        with open("steps", "a") as steps:
            steps.write(" ".join(map(str, facts)) + "\n")
