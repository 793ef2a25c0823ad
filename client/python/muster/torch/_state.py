"""What a rank keeps through a reset."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from muster import _streaming
from muster._watch import heartbeat
from muster.torch import _contents
from muster.torch._checkpoints.saver import Saver
from muster.torch._commits.last_commit import LastCommit
from muster.torch._contents import PerRank
from muster.torch._group import Group
from muster.torch._sharing.sync import StateLostError
from muster.torch._state_manager import StateManager


class State:
    """Holds its keywords as attributes: anything with a state_dict, or any value that pickles.

    Generators, data loaders and PerRank items are each rank's own. The rest is shared.

    checkpoint: a file that every host sees, for when neither a survivor nor an agent's memory holds
        the state. It is written every `checkpoint_every` commits, at SIGTERM, and at the end.
    trust_checkpoint: load any pickle from it, though that can run code.
    copy: with False, a commit copies no weights and no optimizer state. It is then good only
        until they next change, so commit right after each optimizer step.
    """

    __slots__ = ("__dict__", "_manager")
    _manager: StateManager

    def __init__(
        self,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 100,
        copy: bool = True,
        trust_checkpoint: bool = False,
        **items: Any,
    ) -> None:
        if checkpoint_every < 1:
            raise ValueError(f"checkpoint_every must be 1 or more, not {checkpoint_every}")
        path = None if checkpoint is None else Path(checkpoint).absolute()
        if path and path.is_dir():
            raise ValueError(f"the checkpoint {path} is a folder; name a file in it")
        last = LastCommit(vars(self), copy)
        saver = Saver(last, path, checkpoint_every, trust_checkpoint) if path else None
        object.__setattr__(self, "_manager", StateManager(last, saver))
        for name, value in items.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the State has no {name!r}; it has {sorted(vars(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(State, name):
            raise AttributeError(f"State.{name} is taken; choose another name")
        manager, mark = self._manager, value if isinstance(value, PerRank) else None
        value = mark.value if mark else value
        is_stateful = _contents.is_stateful(value)
        (_contents.check if is_stateful else _contents.check_plain)(name, value)
        if manager.has_synced and (
            (is_stateful and not _contents.is_stateful(vars(self).get(name)))
            or (mark and name not in manager.last.own.merges)
        ):
            raise TypeError(f"a new rank would have no state.{name}; pass it to State(...)")
        if _contents.is_loader(value):
            _streaming.make_exact()
        if mark:
            manager.last.own.merges[name] = mark.merge
        elif _contents.is_loader(value):
            manager.last.own.merges.setdefault(name, None)
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._manager.last.own.merges.pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        last, saver = self._manager.last, self._manager.saver
        marked = {name: PerRank(last.items[name], merge) for name, merge in last.own.merges.items()}
        options: dict[str, Any] = {"copy": last.snapshot.copies_weights}
        if saver:
            options |= {"checkpoint": saver.path, "checkpoint_every": saver.every}
            options["trust_checkpoint"] = saver.loader.is_trusting
        return _rebuild, ({**vars(self), **marked, **options},)

    def commit(self) -> None:
        """Makes this the point to roll back to, and sends a heartbeat.

        Every rank must call it at the same points. A planned reset leaves the elastic function
        from here. Between micro-batches, both wait for the commit after the optimizer's step.
        """
        manager, group = self._manager, Group.current
        votes = manager.commit(group)
        heartbeat(manager.last.step)
        if votes is not None:
            manager.act_on(votes, group)

    def rollback(self) -> None:
        """Returns this rank to its last commit."""
        if self._manager.is_sharded:
            raise StateLostError("sharded state cannot be rolled back in one rank")
        if not self._manager.last.snapshot.is_intact():
            raise StateLostError(
                "nothing to roll back to: there has been no commit, or, with copy=False, the "
                "weights have changed since"
            )
        self._manager.last.roll_back(with_loaders=True)

    def save(self) -> None:
        """Writes the last commit to the checkpoint now. Call it in every rank; rank 0 writes."""
        if not self._manager.saver:
            raise ValueError("there is nowhere to save; give State a checkpoint")
        self._manager.save()

    def shard(
        self, model: torch.nn.Module, optimizer: Optimizer | Iterable[Optimizer] = (), **others: Any
    ) -> None:
        """Adds sharded state for this generation, and loads it from memory or the checkpoint.

        Call it in the elastic function, after building the objects and before the first commit.
        `others` are schedulers and the like. Commits then go to the agents' memory.
        """
        if not self._manager.saver:
            raise ValueError(
                "sharded state needs the disk to fall back on; give State a checkpoint"
            )
        if not Group.current:
            raise RuntimeError("call state.shard() inside the elastic function")
        optimizers = [optimizer] if isinstance(optimizer, Optimizer) else list(optimizer)
        self._manager.shards(Group.current).attach(model, optimizers, others)


def _rebuild(keywords: dict[str, Any]) -> State:
    return State(**keywords)
