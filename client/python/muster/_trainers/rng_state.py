"""A rank's random generators across a checkpoint, for the trainers' callbacks."""

from __future__ import annotations

import hashlib
import json
import random
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from muster._trainers.peers import Peers

# By the generator's name. Text can be compared, and loads with weights_only=True.
States = dict[str, str]


class _Generator(NamedTuple):
    get: Callable[[], str]
    set: Callable[[str], object]
    seed: Callable[[int], object]


def _set_python(text: str) -> None:
    version, words, gauss = json.loads(text)
    random.setstate((version, tuple(words), gauss))


def _of_torch(get: Any, put: Any, seed: Any) -> _Generator:
    return _Generator(
        lambda: str(get().numpy().tobytes().hex()),
        lambda text: put(torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8)),
        seed,
    )


def _seed_from(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "big") >> 1


def _swap(states: Any) -> Any:
    """Of the global generators on the CPU. Without `states` it only reads them."""
    before = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    if states:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
    return before


class Generators:
    """Python's, NumPy's, PyTorch's on the CPU and on `device`, and those that are added."""

    def __init__(self, device: torch.device) -> None:
        self._all = {
            "python": _Generator(lambda: json.dumps(random.getstate()), _set_python, random.seed),
            "numpy": _Generator(
                lambda: json.dumps(np.random.get_state(legacy=False), default=np.ndarray.tolist),
                lambda text: np.random.set_state(json.loads(text)),
                lambda seed: np.random.seed(seed % 2**32),
            ),
        }
        self.add("cpu", torch.default_generator)
        module: Any = getattr(torch, device.type, None)
        if hasattr(module, "get_rng_state"):
            self._all["device"] = _of_torch(
                lambda: module.get_rng_state(device),
                lambda state: module.set_rng_state(state, device),
                module.manual_seed,
            )
        # Those that have differed between ranks. A size of 1 in between must not hide that.
        self.distinct: list[str] = []
        self.streams_begun = 0

    def add(self, name: str, generator: object) -> None:
        if isinstance(generator, torch.Generator):
            self._all[name] = _of_torch(
                generator.get_state, generator.set_state, generator.manual_seed
            )

    def save(self) -> States:
        return {name: generator.get() for name, generator in self._all.items()}

    def load(self, states: States) -> None:
        for name in states.keys() & self._all.keys():
            self._all[name].set(states[name])

    def branch(self, salt: object) -> None:
        """Moves to unused streams. Ranks that shared one still do, and others still do not."""
        for name, state in self.save().items():
            self._all[name].seed(_seed_from(name, state, salt))

    def read_apart(self, batches: Iterator[Any]) -> Iterator[Any]:
        """After its first batch a stream gets generators of its own.

        When it is read again, training does not draw from them in between as it did before.
        """
        # Not a for loop: iter() starts Lightning's CombinedLoader again.
        batch, shared = next(batches, self), _swap(None)
        for name in "python", "numpy", "cpu":
            self._all[name].seed(_seed_from(self._all[name].get(), self.streams_begun))
        own = _swap(shared)
        while batch is not self:
            yield batch
            shared = _swap(own)
            try:
                batch = next(batches, self)
            finally:
                own = _swap(shared)

    def resume(self, saved: list[States], distinct: list[str], step: int, peers: Peers) -> None:
        """A collective. `saved` has an entry for each rank of the size that saved it."""
        # One rank cannot show whether the script seeds ranks alike, but the new ranks can.
        compared = peers.gather(self.save()) if len(saved) == 1 else saved
        differing = {name for name in compared[0] if len({s.get(name) for s in compared}) > 1}
        self.distinct = sorted(differing.union(distinct))
        if peers.rank < len(saved):
            self.load(saved[peers.rank])
            return
        self.load(saved[0])
        for name in self._all.keys() & self.distinct:
            self._all[name].seed(_seed_from(name, saved[0].get(name), step, peers.rank))
