"""What a rank keeps through a reset."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from muster._watch import heartbeat
from muster.torch import _contents
from muster.torch._checkpoint import Shards
from muster.torch._group import Group, Leave
from muster.torch._keeper import Keeper, StateLostError


class State:
    """Holds its keywords as attributes: anything with a state_dict, or any value that pickles.

    checkpoint: a file that every host sees, for when no survivor holds the state. It is written
        every `checkpoint_every` commits, at a planned reset, and at the end.
    copy: with False, a commit copies no weights and no optimizer state. It is then good only
        until they next change, so commit right after each optimizer step.
    """

    __slots__ = ("__dict__", "_keeper")
    _keeper: Keeper

    def __init__(
        self,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 100,
        copy: bool = True,
        **items: Any,
    ) -> None:
        if checkpoint_every < 1:
            raise ValueError(f"checkpoint_every must be 1 or more, not {checkpoint_every}")
        path = None if checkpoint is None else Path(checkpoint).absolute()
        if path and path.is_dir():
            raise ValueError(f"the checkpoint {path} is a folder; name a file in it")
        object.__setattr__(self, "_keeper", Keeper(vars(self), path, checkpoint_every, copy))
        for name, value in items.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the State has no {name!r}; it has {sorted(vars(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(State, name):
            raise AttributeError(f"State.{name} is taken; choose another name")
        if _contents.is_stateful(value):
            _contents.check(name, value)
            if self._keeper.has_synced and not _contents.is_stateful(vars(self).get(name)):
                raise TypeError(f"a new rank would have no state.{name}; pass it to State(...)")
        else:
            _contents.check_plain(name, value)
        vars(self)[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        keeper = self._keeper
        options = keeper.checkpoint, keeper.checkpoint_every, keeper.snapshot.copies_weights
        return _rebuild, (vars(self), *options)

    def commit(self) -> None:
        """Makes this the point to roll back to, and sends a heartbeat.

        Every rank must call it at the same points. A planned reset leaves the elastic function
        from here.
        """
        keeper, group = self._keeper, Group.current
        # Without a copy the last commit is gone already; the optimizer's step made this check.
        if group and keeper.snapshot.copies_weights:
            group.confirm_results()
        # The vote fails on a broken group, so a step whose error the script caught is not kept.
        # But weights that were not copied and have changed have no earlier commit to go back to.
        votes_first = bool(keeper.shards) or keeper.snapshot.is_intact()
        if not votes_first:
            keeper.commit()
        is_leaving = group and group.highest(group.is_asked_to_leave())
        if votes_first:
            keeper.commit()
        step = vars(self).get("step")
        heartbeat(step if isinstance(step, int) else keeper.commits)
        if group and is_leaving:
            if keeper.checkpoint:
                keeper.save_if_new()
                # The first rank to leave would start the clock on rank 0's writing.
                group.highest(0)
            raise Leave(is_at_commit=True)

    def rollback(self) -> None:
        """Returns this rank to its last commit, and drops its gradients."""
        if self._keeper.shards:
            raise StateLostError("sharded state has no commit in memory to roll back to")
        if not self._keeper.snapshot.is_intact():
            raise StateLostError(
                "nothing to roll back to: there has been no commit, or, with copy=False, the "
                "weights have changed since"
            )
        self._keeper.roll_back()

    def save(self) -> None:
        """Writes the last commit to the checkpoint now. Call it in every rank; rank 0 writes."""
        if not self._keeper.checkpoint:
            raise ValueError("there is nowhere to save; give State a checkpoint")
        self._keeper.save()

    def shard(
        self, model: torch.nn.Module, optimizer: Optimizer | Iterable[Optimizer] = (), **others: Any
    ) -> None:
        """Adds sharded state for this generation, and loads it from the checkpoint if it is there.

        Call it in the elastic function, after building the objects and before the first commit.
        `others` are schedulers and the like. Any reset then goes back to the checkpoint.
        """
        if not self._keeper.checkpoint:
            raise ValueError("sharded state can only recover from disk; give State a checkpoint")
        if not Group.current:
            raise RuntimeError("call state.shard() inside the elastic function")
        optimizers = [optimizer] if isinstance(optimizer, Optimizer) else list(optimizer)
        self._keeper.attach(Shards(model, optimizers, others))


def _rebuild(items: dict[str, Any], checkpoint: Path | None, every: int, copy: bool) -> State:
    return State(checkpoint=checkpoint, checkpoint_every=every, copy=copy, **items)
