"""Loading a checkpoint runs no code from it, and what would not load is refused in time."""

import collections
import dataclasses
import datetime
import enum
import operator
import os
import pickle
import random
from pathlib import Path

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.in_place]


@pytest.fixture(autouse=True)
def _imports(monkeypatch, tmp_path):
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, np, mt  # noqa: PLW0603
    import muster.torch as mt
    import numpy as np
    import torch

    monkeypatch.chdir(tmp_path)
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@dataclasses.dataclass
class Best:
    loss: float


class Phase(enum.Enum):
    WARM_UP = 1
    MAIN = 2


class Meters(dict):
    pass


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def enter(function=lambda state: state.commit(), **items):
    state = mt.State(checkpoint="state.pt", **items)
    mt.elastic(backend="gloo")(function)(state)
    return state


def everyday_values(n):
    return {
        "best": Best(n),
        "meters": Meters(loss=n) if n > 1 else Meters(),
        "phase": Phase(n),
        "recent": collections.deque([n], maxlen=3),
        "by_name": collections.defaultdict(list, a=[n]),
        "counts": collections.Counter(a=n),
        "odd": [frozenset([n]), b"\xff" * (n - 1), 2**80 * n, Path(str(n)), range(n), {n}],
        "when": datetime.datetime(2026, 1, n, tzinfo=datetime.UTC),
        "scalars": [np.float32(n), np.int8(n), np.str_(n), torch.tensor(n, dtype=torch.bfloat16)],
        "array": np.array([n], dtype=np.uint16),
    }


def generators(n):
    return [random.Random(n), np.random.default_rng(n), np.random.RandomState(n)]


@pytest.mark.parametrize("is_own", [False, True], ids=["shared", "per rank"])
def test_everyday_values_and_the_script_s_own_classes_load(is_own):
    def items(n):
        values = {**everyday_values(n), "generators": generators(n)}
        return {name: mt.PerRank(value) if is_own else value for name, value in values.items()}

    enter(**items(2))
    state = enter(**items(1))
    assert {name: getattr(state, name) for name in everyday_values(2)} == everyday_values(2)
    assert state.recent.maxlen == 3
    assert [each.random() for each in state.generators] == [g.random() for g in generators(2)]


@pytest.mark.parametrize("place", ["values", "ranks"])
def test_code_in_the_file_runs_only_if_it_is_trusted(place):
    enter(own=mt.PerRank(0))
    saved = torch.load("state.pt", weights_only=False)
    if place == "values":
        saved["values"]["planted"] = RunsCode()
    else:
        saved["ranks"]["records"][0]["value", "own"] = RunsCode()
    torch.save(saved, "state.pt")

    with pytest.raises(ValueError, match=r"state\.pt cannot be loaded safely.*posix\.mkdir"):
        enter(own=mt.PerRank(0))
    assert not Path("ran").exists()
    enter(own=mt.PerRank(0), trust_checkpoint=True)
    assert Path("ran").exists()


class Note:
    def __init__(self, value=None):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, saved):
        self.value = saved["value"]


@pytest.mark.parametrize("place", ["the index", "a shard"])
def test_code_among_the_shards_does_not_run(place):
    def train(state, value=None):
        state.shard(torch.nn.Linear(1, 1), note=Note(value))
        state.commit()

    enter(
        lambda state: train(state, RunsCode() if place == "a shard" else 0), trust_checkpoint=True
    )
    if place == "the index":
        next(Path().glob("state.pt.shards/*/.metadata")).write_bytes(pickle.dumps(RunsCode()))

    with pytest.raises(ValueError, match=r"cannot be loaded safely.*posix\.mkdir"):
        enter(train)
    assert not Path("ran").exists()


def test_plain_torch_load_opens_a_checkpoint_of_plain_values():
    enter(step=3, model=torch.nn.Linear(1, 1), own=mt.PerRank(1))
    assert torch.load("state.pt", weights_only=True)["values"] == {"step": 3}


def test_a_value_that_would_not_load_is_refused_by_name_at_its_first_commit():
    with pytest.raises(ValueError, match=r"with state\.key cannot be loaded.*neg.*trust_checkp"):
        enter(key=operator.neg)
    with pytest.raises(ValueError, match=r"with state\.ids cannot be loaded"):
        enter(losses=np.zeros(1), ids=np.array([None]))

    def improves(state):
        state.commit()
        state.best = Best(1)
        state.commit()

    with pytest.raises(ValueError, match=r"with state\.best cannot be loaded.*Best"):
        enter(improves, best=None)
    assert not Path("state.pt").exists()
    state = mt.State(checkpoint="other.pt", best=None)
    with pytest.raises(ValueError):
        mt.elastic(improves)(state)
    state.rollback()
    assert state.best is None
    with torch.serialization.safe_globals([Best]):
        enter(improves, best=None)
        assert enter(best=None).best == Best(1)
        assert Best in torch.serialization.get_safe_globals()


@pytest.mark.parametrize("length", [0, 100])
def test_a_file_that_is_cut_short_is_named_and_left_alone(length):
    enter(step=1)
    os.truncate("state.pt", length)
    with pytest.raises(ValueError, match=r"state\.pt is damaged"):
        enter(step=0)
    assert Path("state.pt").stat().st_size == length
