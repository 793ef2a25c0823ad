"""One interface to the random generators of Python, NumPy and PyTorch."""

from __future__ import annotations

import hashlib
import random
import sys
from typing import Any

import torch

from muster.torch._group import device


def _numpy() -> Any:
    """Only a script that has imported it can have drawn from it."""
    return sys.modules["numpy"].random if "numpy" in sys.modules else None


def is_generator(value: object) -> bool:
    if isinstance(value, (torch.Generator, random.Random)):
        return not isinstance(value, random.SystemRandom)
    numpy = _numpy()
    return bool(numpy) and isinstance(value, (numpy.Generator, numpy.RandomState))


def cpu_generators() -> dict[str, Any]:
    """A module stands for its own generator, whose methods it has."""
    found = {"<random>": random, "<torch>": torch.default_generator}
    if numpy := _numpy():
        found["<numpy>"] = numpy
    return found


def global_generators() -> dict[str, Any]:
    found = cpu_generators()
    if (own := device()).type == "cuda":
        torch.cuda.init()
        found["<cuda>"] = torch.cuda.default_generators[own.index]
    return found


def _without_arrays(state: Any) -> Any:
    """So that a plain torch.load still opens a checkpoint."""
    if isinstance(state, dict):
        return {key: _without_arrays(part) for key, part in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def get_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return _without_arrays(generator.get_state(legacy=False))
    return _without_arrays(generator.bit_generator.state)


def set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "set_state"):
        generator.set_state(state)
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.bit_generator.state = state


def reseed(generator: Any, *ingredients: object) -> None:
    """Starts a stream that only the same ingredients give."""
    digest = hashlib.sha256(repr(ingredients).encode()).digest()
    seed = int.from_bytes(digest[:8], "little")
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif hasattr(generator, "getstate"):
        generator.seed(seed)
    else:
        state = get_state(generator)
        fresh = getattr(_numpy(), state["bit_generator"])(seed).state
        set_state(generator, {**dict.fromkeys(state, 0), **fresh})
