"""State, in one process."""

import copy
import pickle
import signal
import sys
import types

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.in_place]


@pytest.fixture(autouse=True)
def _imports():
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, nn, dist, mt  # noqa: PLW0603
    import muster.torch as mt
    import torch
    import torch.distributed as dist
    from torch import nn

    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def make_state(**options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters(), fused=options.pop("fused", None))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    return mt.State(model=model, optimizer=optimizer, scheduler=scheduler, losses=[], **options)


def backward(state):
    inputs = torch.randn(4, 3, generator=torch.Generator().manual_seed(len(state.losses)))
    loss = state.model(inputs).square().sum()
    loss.backward()
    state.losses.append(loss.item())


def step(state):
    backward(state)
    state.optimizer.step()
    state.optimizer.zero_grad()
    state.scheduler.step()


def picture(state):
    optimizer = state.optimizer.state_dict()
    rate = optimizer["param_groups"][0]["lr"]
    return copy.deepcopy([state.model.state_dict(), optimizer["state"], rate, state.losses])


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_rolling_back_twice_repeats_the_same_steps():
    state = make_state()
    step(state)
    state.commit()
    committed = picture(state)
    step(state)
    expected = picture(state)
    for _ in range(2):
        backward(state)
        state.extra = 1
        state.rollback()
        assert_same(picture(state), committed)
        assert not hasattr(state, "extra")
        step(state)
        assert_same(picture(state), expected)


def test_commits_allocate_no_tensor_but_the_generators_state():
    state = make_state()
    step(state)
    state.commit()
    step(state)
    with torch.profiler.profile(profile_memory=True) as profile:
        state.commit()
    assert any(event.name == "aten::copy_" for event in profile.events())
    sizes = [event.self_cpu_memory_usage for event in profile.events()]
    assert [size for size in sizes if size > 0] == [torch.get_rng_state().nbytes]


def test_plain_values_may_hold_tensors_and_change_shape():
    weight = nn.Parameter(torch.ones(2))
    state = mt.State(weight=weight, seen={"a": torch.zeros(1)}, sparse=torch.eye(2).to_sparse())
    state.commit()
    state.seen["a"] = torch.arange(3)
    state.commit()
    state.seen["a"] += 1
    weight.data += 1
    state.rollback()
    assert state.weight is weight
    assert_same([weight.data, state.seen], [torch.ones(2), {"a": torch.arange(3)}])
    assert_same(state.sparse.to_dense(), torch.eye(2))


def test_without_a_copy_it_rolls_back_what_a_forward_changes():
    state = make_state(copy=False)
    step(state)
    state.commit()
    committed = picture(state)
    for _ in range(2):
        backward(state)
        state.rollback()
        assert_same(picture(state), committed)


@pytest.mark.parametrize(
    "change",
    [
        step,
        lambda state: state.model[0].weight.detach()[0, 0].add_(1),
        lambda state: state.model[0].weight.data.mul_(2),
        lambda state: next(iter(state.optimizer.state.values()))["exp_avg"].zero_(),
    ],
    ids=["step", "in place", "through data", "optimizer state"],
)
def test_without_a_copy_it_notices_a_change(change):
    state = make_state(copy=False, fused=True)
    step(state)
    state.commit()
    change(state)
    with pytest.raises(mt.StateLostError):
        state.rollback()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("discards", [False, True])
def test_clearing_gradients_as_the_function_begins_loses_none(tmp_path, set_to_none, discards):
    @mt.elastic(backend="gloo")
    def train(state, batches):
        state.optimizer.zero_grad(set_to_none)
        while state.read < batches:
            if discards:
                state.optimizer.zero_grad(set_to_none)
            state.read += 1
            (-state.weight * state.read).backward()
            if state.read % 4 == 0:
                state.optimizer.step()
                state.optimizer.zero_grad(set_to_none)
            if state.read % 4 == 2:
                state.commit()
        return state.weight.item()

    for batches in 10, 12:
        weight = nn.Parameter(torch.zeros(()))
        items = {"weight": weight, "optimizer": torch.optim.SGD([weight], lr=1), "read": 0}
        result = train(mt.State(**items, checkpoint=tmp_path / "state.pt"), batches)
    assert result == (4 + 8 + 12 if discards else sum(range(13)))


@pytest.mark.parametrize("read", [6, 10], ids=["within an epoch", "at its end"])
def test_gradients_that_the_loop_may_have_meant_to_clear_are_not_guessed_at(tmp_path, read):
    @mt.elastic(backend="gloo")
    def train(state, batches):
        while state.read < batches:
            state.optimizer.zero_grad()
            for _ in range(min(10 - state.read % 10, batches - state.read)):
                state.read += 1
                (-state.weight).backward()
                if state.read % 4 == 0:
                    state.optimizer.step(), state.optimizer.zero_grad()
                if state.read % 4 == 2:
                    state.commit()

    def state():
        weight = nn.Parameter(torch.zeros(()))
        items = {"weight": weight, "optimizer": torch.optim.SGD([weight], lr=1), "read": 0}
        return mt.State(**items, checkpoint=tmp_path / "state.pt")

    zero_grad = torch.optim.Optimizer.zero_grad
    train(state(), read)
    saved = (tmp_path / "state.pt").read_bytes()
    with pytest.raises(RuntimeError, match=r"call zero_grad\(\) only right after a step"):
        train(state(), 20)
    assert (tmp_path / "state.pt").read_bytes() == saved
    assert torch.optim.Optimizer.zero_grad is zero_grad


@pytest.mark.parametrize(("every", "first"), [(1, 1), (2, 5)], ids=["at once", "accumulating"])
def test_a_loop_that_clears_gradients_that_no_step_needs_resumes(tmp_path, every, first):
    def epoch(state, batches):
        while state.read < batches:
            if state.read % every == 0:
                state.model.zero_grad()
            state.read += 1
            (-state.model.weight * state.read + state.model.bias).backward()
            if state.read % every == 0:
                state.optimizer.step()
            state.commit()

    @mt.elastic(backend="gloo")
    def train(state, batches):
        epoch(state, batches)
        return state.model.weight.item()

    for batches in first // every * every, 8:
        model = nn.Linear(1, 1)
        nn.init.zeros_(model.weight)
        # As a GAN's generator leaves gradients in the discriminator.
        other = torch.optim.SGD([model.bias], lr=1)
        items = {"model": model, "optimizer": torch.optim.SGD([model.weight], lr=1), "other": other}
        result = train(mt.State(**items, read=0, checkpoint=tmp_path / "state.pt"), batches)
    assert result == sum(range(9))


def test_a_moving_average_may_differ_in_its_batch_norm_statistics_alone():
    from muster.torch._commits.fingerprint import fingerprint

    model = nn.Sequential(nn.Linear(600, 600), nn.BatchNorm1d(600))

    def average():
        return fingerprint({name: each.clone() for name, each in model.state_dict().items()})

    first = average().checksum([model])
    model(torch.randn(4, 600))
    model[1].num_batches_tracked.zero_()
    assert average().checksum([model]) == first
    model[0].weight.data[3, 3] += 1
    assert average().checksum([model]) != first
    zeros, ones = ([torch.zeros(1 << 20), fill(600)] for fill in (torch.zeros, torch.ones))
    assert fingerprint(zeros).checksum([model]) != fingerprint(ones).checksum([model])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "complex64"])
def test_one_element_of_a_large_value_changes_its_checksum(dtype):
    from muster.torch._commits.fingerprint import fingerprint

    whole = torch.zeros(2_000_003, dtype=getattr(torch, dtype))
    for value in whole, whole[1:], whole[::2], whole[:1], whole[::2][:1]:
        assert fingerprint(value).checksum() == fingerprint(value.clone()).checksum()
        for index in len(value) // 3, -1:
            other = value.clone()
            other[index] = 1
            assert fingerprint(other).checksum() != fingerprint(value).checksum()


def test_weights_differ_by_a_step_but_not_by_rounding():
    from muster.torch._commits.weights import differing_weights, sketch

    def trained(label, scale=1.0):
        torch.manual_seed(0)
        model = nn.Linear(64, 64)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        nn.functional.cross_entropy(model(torch.full((64,), scale)), torch.tensor(label)).backward()
        optimizer.step()
        return {"model": sketch(model), "optimizer": sketch(optimizer)}

    assert differing_weights([trained(1), trained(1), trained(2)]) == {"model", "optimizer"}
    assert trained(1) != trained(1, 1 + 1e-6)
    assert differing_weights([trained(1), trained(1, 1 + 1e-6)]) == set()


@pytest.mark.parametrize("row", [1, 77_777, 149_999])
def test_weights_differ_by_one_row_of_a_large_table(row):
    from muster.torch._commits.weights import differing_weights, sketch

    torch.manual_seed(0)
    table = nn.Embedding(150_000, 8)
    before = {"table": sketch(table)}
    table.weight.data *= 1 + 1e-6
    assert differing_weights([before, {"table": sketch(table)}]) == set()
    table.weight.data[row, 3] += 10
    assert differing_weights([before, {"table": sketch(table)}]) == {"table"}


def test_shards_are_never_saved_within_a_step(tmp_path, monkeypatch):
    monkeypatch.setattr("muster.torch._commits.gradients.LONGEST_WAIT", 0)

    @mt.elastic(backend="gloo")
    def train(state):
        model = nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        state.shard(model, optimizer)
        for _ in range(200):
            model(torch.ones(1)).backward()
            state.commit()
            optimizer.step()

    with pytest.raises(RuntimeError, match=r"commit right after optimizer\.step"):
        train(mt.State(checkpoint=tmp_path / "state.pt", checkpoint_every=1))
    assert not (tmp_path / "state.pt").exists()


@pytest.mark.parametrize("cause", ["training", "signal"])
def test_an_exit_that_may_be_within_a_step_saves_no_shards(tmp_path, capfd, cause):
    @mt.elastic(backend="gloo")
    def train(state):
        model = nn.Linear(1, 1)
        state.shard(model)
        state.commit()
        if cause == "signal":
            signal.raise_signal(signal.SIGUSR1)
        model(torch.ones(1))
        sys.exit(0)

    former = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    with pytest.raises(SystemExit):
        train(mt.State(checkpoint=tmp_path / "state.pt"))
    signal.signal(signal.SIGUSR1, former)
    assert "sys.exit() saves shards only if" in capfd.readouterr().err
    assert not (tmp_path / "state.pt").exists()


def test_what_belongs_to_one_generation_is_refused():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor

    @mt.elastic
    def train(state):
        mesh = init_device_mesh("cpu", (1,))
        with pytest.raises(TypeError, match="wrapped in DDP"):
            state.model = nn.parallel.DistributedDataParallel(state.model)
        with pytest.raises(TypeError, match=r"state\.shard"):
            state.model = fully_shard(nn.Linear(2, 2), mesh=mesh)
        with pytest.raises(TypeError, match="a new rank would have no"):
            state.late = nn.Linear(2, 2)
        with pytest.raises(ValueError, match="give State a checkpoint"):
            state.shard(state.model)
        state.part = distribute_tensor(torch.ones(2), mesh, [Shard(0)])
        state.commit()

    with pytest.raises(TypeError, match="sharded tensor"):
        train(make_state())


def test_plain_python_resumes_from_the_checkpoint(tmp_path):
    @mt.elastic(backend="gloo")
    def train(state, steps):
        begun_at = len(state.losses)
        while len(state.losses) < steps:
            step(state)
            state.commit()
        return begun_at

    steady, resumed = make_state(), make_state(checkpoint=tmp_path / "state.pt")
    train(steady, 7)
    train(pickle.loads(pickle.dumps(resumed)), 3)
    assert train(resumed, 7) == 3
    assert_same(picture(resumed), picture(steady))


def test_a_seed_inside_the_function_does_not_repeat_the_run(tmp_path, capfd):
    @mt.elastic(backend="gloo")
    def train(state, steps):
        torch.manual_seed(0)
        while len(state.drawn) < steps:
            state.drawn.append(torch.rand(()).item())
            state.commit()
        return state.drawn

    for steps in 4, 8, 12:
        drawn = train(mt.State(drawn=[], checkpoint=tmp_path / "state.pt"), steps)
    assert len(set(drawn)) == 10
    assert capfd.readouterr().err.count("seeds <torch> again") == 2


def test_a_rollback_draws_the_same_numbers_from_every_generator():
    import random

    import numpy as np

    own = torch.Generator(), random.Random(), np.random.default_rng(), np.random.RandomState()
    state = mt.State(first=own[0], second=own[1], third=own[2], fourth=own[3])

    def draw():
        of_torch = [torch.randn(3, generator=each).tolist() for each in (None, own[0])]
        of_numpy = [each.normal() for each in (np.random, *own[2:])]
        return of_torch, of_numpy, random.gauss(), own[1].gauss()

    draw()
    state.commit()
    expected = draw()
    assert draw() != expected
    state.rollback()
    assert draw() == expected


def test_a_value_that_contains_itself_is_kept():
    family = types.SimpleNamespace(chance=torch.Generator())
    family.children = [types.SimpleNamespace(parent=family) for _ in range(100)]
    state = mt.State(family=family)
    state.commit()
    drawn = torch.rand((), generator=family.chance)
    state.rollback()
    assert state.family.children[0].parent is state.family
    assert torch.rand((), generator=state.family.chance) == drawn


def test_a_rollback_needs_no_third_copy_of_the_weights():
    model = nn.Linear(64, 64)
    state = mt.State(model=model, optimizer=torch.optim.AdamW(model.parameters()))
    model(torch.ones(64)).sum().backward()
    state.optimizer.step()
    state.commit()
    with torch.profiler.profile(profile_memory=True) as profile:
        state.rollback()
    assert any(event.name == "aten::copy_" for event in profile.events())
    assert max(event.cpu_memory_usage for event in profile.events()) < model.weight.nbytes


def test_gradients_that_no_step_has_used_are_part_of_a_commit():
    state = make_state()
    backward(state)
    state.commit()
    accumulated = state.model[0].weight.grad.clone()
    step(state)
    state.rollback()
    assert_same(state.model[0].weight.grad, accumulated)

    state.optimizer.step()
    state.commit()
    state.rollback()
    assert state.model[0].weight.grad is None


def test_a_scaler_that_is_rolled_back_within_a_step_takes_the_next():
    state = make_state(scaler=torch.GradScaler("cpu", init_scale=2))
    state.commit()
    for _ in range(2):
        state.rollback()
        state.scaler.scale(state.model[0].bias.sum()).backward()
        state.scaler.unscale_(state.optimizer)
        assert_same(state.model[0].bias.grad, torch.ones(3))


def test_what_cannot_be_a_rank_s_own_is_refused():
    from torchdata.stateful_dataloader import StatefulDataLoader

    ahead = StatefulDataLoader(range(2), batch_sampler=mt.ElasticSampler(2, 1), num_workers=1)
    with pytest.raises(TypeError, match="reads ahead of its ElasticSampler"):
        mt.State(loader=ahead)
    with pytest.raises(TypeError, match="cannot say where it is"):
        mt.State(loader=torch.utils.data.DataLoader(range(2)))
    with pytest.raises(TypeError, match="a keyword of its own"):
        mt.State(counts={"a": mt.PerRank(0)})
    with pytest.raises(TypeError, match=r"a new rank would have no state\.late"):
        mt.elastic(lambda state: setattr(state, "late", mt.PerRank(0)))(mt.State())


def test_what_an_optimizer_refers_to_is_restored_in_place_or_refused():
    alpha = torch.zeros(1, requires_grad=True)
    state = mt.State(alpha=alpha)
    state.commit()
    alpha.sum().backward()
    torch.optim.SGD([alpha], lr=1).step()
    state.rollback()
    assert state.alpha is alpha
    assert (alpha.item(), alpha.grad) == (0, None)
    for hidden in {"a": nn.Linear(1, 1)}, [(alpha,)]:
        with pytest.raises(TypeError, match="a keyword of its own"):
            mt.State(heads=hidden)
