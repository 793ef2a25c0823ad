"""The example under torchrun: other tests lean on its weights not depending on the world size."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "ddp_train.py"


def train(world, steps, checkpoint):
    """Returns the logged losses by step."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={world}"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    flags = [f"--steps={steps}", f"--checkpoint={checkpoint}", "--log-every=1"]
    output = subprocess.check_output(
        [*torchrun, *rendezvous, EXAMPLE, *flags],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        text=True,
    )
    lines = [line.split() for line in output.splitlines() if line.startswith("step ")]
    return {int(words[1]): float(words[5]) for words in lines}


@pytest.mark.torch
@pytest.mark.long
def test_resuming_at_another_size_gives_the_same_weights(tmp_path):
    import torch

    steady, resized = tmp_path / "steady.pt", tmp_path / "resized.pt"
    losses = train(1, 60, steady)
    train(3, 25, resized)
    resumed = train(2, 60, resized)

    assert losses[60] < losses[1] / 3
    assert resumed == pytest.approx({step: losses[step] for step in range(26, 61)}, abs=2e-4)
    torch.testing.assert_close(torch.load(resized)["model"], torch.load(steady)["model"])
