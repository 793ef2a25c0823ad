"""Fine-tunes distilgpt2 on text files, with dropout, accumulation and a schedule, in place.

    muster run --min 3 -- python examples/elastic_finetune.py docs/*.md --checkpoint tuning.pt

At a fixed size, no fault changes a bit of the weights. At changing sizes, each sample is still used
once in an epoch, and each step has the same samples.
"""

import argparse
import contextlib
import hashlib
import math
import os
from pathlib import Path
from typing import Any

import muster
import muster.torch
import torch
import torch.distributed as dist
import transformers
from torch.nn.parallel import DistributedDataParallel


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tune a language model, elastically.")
    parser.add_argument("texts", type=Path, nargs="+", help="files of UTF-8 text")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--block", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--samples", type=int, help="use no more than this many")
    parser.add_argument("--batch", type=int, default=6, help="samples in a micro-batch, in all")
    parser.add_argument("--accumulate", type=int, default=2, help="micro-batches in a step")
    parser.add_argument("--checkpoint", type=Path, help="for when no rank survives")
    parser.add_argument("--output", type=Path, help="a folder for the tuned model")
    return parser.parse_args()


def read_samples(args: argparse.Namespace) -> torch.Tensor:
    text = "\n".join(path.read_text(encoding="utf-8-sig") for path in args.texts)
    tokens = transformers.AutoTokenizer.from_pretrained(args.model)(text, verbose=False).input_ids
    whole = len(tokens) // args.block * args.block
    return torch.tensor(tokens[:whole]).view(-1, args.block)[: args.samples]


def losses_of(model: torch.nn.Module, tokens: torch.Tensor) -> torch.Tensor:
    """One for each sample."""
    logits = model(tokens[:, :-1]).logits.transpose(1, 2)
    return torch.nn.functional.cross_entropy(logits, tokens[:, 1:], reduction="none").mean(1)


def summarize(state: muster.torch.State) -> dict[str, Any]:
    digest = hashlib.sha256()
    for weight in state.model.parameters():
        digest.update(weight.detach().cpu().numpy().tobytes())
    uses = state.uses.to(muster.torch.device(), copy=True)
    dist.all_reduce(uses)
    return {"steps": state.step, "weights": digest.hexdigest(), "uses": uses.unique().tolist()}


@muster.torch.elastic
def train(
    state: muster.torch.State, samples: torch.Tensor, args: argparse.Namespace
) -> dict[str, Any]:
    # DDP would otherwise rearrange its buckets after its first step, and a reset makes a new first
    # step. Beyond two ranks, that changes the order of a sum and so its rounding.
    ddp = DistributedDataParallel(state.model, find_unused_parameters=True)
    sampler, per_step = state.sampler, args.batch * args.accumulate
    while sampler.epoch < args.epochs:
        for share in sampler:
            first = sampler.position // per_step * per_step
            in_step = min(per_step, len(samples) - first)
            is_last = sampler.position + sampler.current_batch_size == first + in_step
            # The model needs a sample in every rank, but one that only pads must not count.
            real = len(share) - sampler.is_padded
            with contextlib.nullcontext() if is_last else ddp.no_sync():
                losses = losses_of(ddp, samples[share].to(muster.torch.device()))
                # DDP divides by the number of ranks.
                (losses[:real].sum() * dist.get_world_size() / in_step).backward()
            state.uses[share[:real]] += 1
            sampler.advance()
            if is_last:
                torch.nn.utils.clip_grad_norm_(state.model.parameters(), 1)
                state.optimizer.step()
                state.optimizer.zero_grad()
                state.scheduler.step()
                state.step += 1
                if dist.get_rank() == 0:
                    print(f"step {state.step} on {dist.get_world_size()} ranks")
                    muster.report(step=state.step, loss=losses.mean())
            state.commit()
    return summarize(state)


def main() -> None:
    args = parse_arguments()
    samples = read_samples(args)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
    model.to(muster.torch.device()).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    steps = args.epochs * math.ceil(len(samples) / (args.batch * args.accumulate))
    # Each rank has dropout of its own.
    torch.manual_seed(int(os.environ.get("RANK", "0")))
    state = muster.torch.State(
        model=model,
        optimizer=optimizer,
        scheduler=transformers.get_cosine_schedule_with_warmup(optimizer, steps // 5, steps),
        sampler=muster.torch.ElasticSampler(samples, global_batch_size=args.batch, pad=True),
        uses=muster.torch.PerRank(torch.zeros(len(samples), dtype=torch.int32), merge=sum),
        step=0,
        checkpoint=args.checkpoint,
    )
    result = train(state, samples, args)
    if dist.get_rank() == 0:
        print(result)
        if args.output:
            model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
