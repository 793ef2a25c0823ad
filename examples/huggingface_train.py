"""Fine-tunes distilgpt2 on a text file with Hugging Face's Trainer, resuming if it can.

    muster run --min 1 --max 8 -- python examples/huggingface_train.py --text README.md \
        --output_dir tuned --max_steps 100 --save_steps 20

It takes all of TrainingArguments' flags. With --muster_callback, a planned reset loses no step.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from muster.huggingface import MusterCallback, last_checkpoint


@dataclass
class Options:
    text: str
    model: str = "distilbert/distilgpt2"
    block_size: int = 128
    muster_callback: bool = False


class Progress(transformers.TrainerCallback):  # type: ignore[misc, unused-ignore]
    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.is_world_process_zero:
            print(f"step {state.global_step} on {args.world_size} ranks")


def read_blocks(options: Options) -> list[dict[str, list[int]]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(Path(options.text).read_text(), verbose=False)["input_ids"]
    size = options.block_size
    blocks = [tokens[end - size : end] for end in range(size, len(tokens), size)]
    return [{"input_ids": block, "labels": block} for block in blocks]


def main() -> None:
    kinds: Any = (Options, transformers.TrainingArguments)
    options, arguments = transformers.HfArgumentParser(kinds).parse_args_into_dataclasses()
    trainer = transformers.Trainer(
        model=transformers.AutoModelForCausalLM.from_pretrained(options.model),
        args=arguments,
        train_dataset=read_blocks(options),
        callbacks=[Progress()],
    )
    if options.muster_callback:
        trainer.add_callback(MusterCallback())
    trainer.train(resume_from_checkpoint=last_checkpoint(arguments.output_dir))
    print(f"finished at step {trainer.state.global_step}")


if __name__ == "__main__":
    main()
