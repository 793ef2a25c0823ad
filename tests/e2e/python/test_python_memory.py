"""The parts of commits to memory and of sharded checkpoints, in one process."""

import collections
import itertools
import random
from unittest import mock

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.in_place]


@pytest.fixture(autouse=True)
def _imports(monkeypatch, tmp_path):
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, nn, mt  # noqa: PLW0603
    import muster.torch as mt
    import torch
    from torch import nn

    monkeypatch.chdir(tmp_path)
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def test_a_block_of_a_tensor_needs_no_bytes_outside_its_span():
    from muster.torch._memory.layout import lay_out, read_index
    from muster.torch._packing import pack

    cube = torch.arange(120.0).view(2, 3, 4, 5)
    value = {
        "cube": cube,
        "tied": cube,
        "channels last": cube.contiguous(memory_format=torch.channels_last),
        "with gaps": cube[:, ::2, 1:].to(torch.bfloat16)[..., ::2],
        "empty": cube[:0],
        "number": torch.tensor(True),
    }
    packed = pack(value)
    index, places, size = lay_out(packed)
    buffer = memoryview(bytearray(size))
    for place, tensor in zip(places, packed.tensors, strict=True):
        place.view(buffer).copy_(tensor)

    found, choose = read_index(index), random.Random(0).randint
    assert found["tied"] == found["cube"]
    for (name, place), _ in itertools.product(found.items(), range(20)):
        starts = [choose(0, max(0, length - 1)) for length in place.shape]
        lengths = [choose(min(1, n), n - at) for at, n in zip(starts, place.shape, strict=True)]
        at, count = place.span(starts, lengths)
        fetched = memoryview(bytearray(b"\xfe" * size))
        fetched[at : at + count] = buffer[at : at + count]
        block = tuple(slice(s, s + n) for s, n in zip(starts, lengths, strict=True))
        assert torch.equal(place.view(fetched)[block], value[name][block])
    assert found["cube"].span([1, 0, 0, 0], [1, 3, 4, 5])[1] == cube.nbytes // 2


Outcome = collections.namedtuple("Outcome", "slowdown commits copies")


def paced(monkeypatch, step, commit, copy=0.0, copy_slows_by=0.0, steps=2000):
    """Trains by a made-up clock. A copy ends within the step after its commit."""
    from muster.torch._memory import pace

    now, commits, copies, is_copying = 0.0, 0, 0, False
    monkeypatch.setattr(pace, "time", type("Clock", (), {"monotonic": lambda: now}))
    of_commits, of_copies = pace.Pace(pace.COMMIT_BUDGET), pace.CopyPace()
    for _ in range(steps):
        now += step + is_copying * copy_slows_by
        of_copies.note_step(is_copying)
        if is_copying:
            of_copies.note_copy(copy, 1 << 30)
        is_copying = False
        if of_commits.is_affordable():
            now, commits, is_copying = now + commit, commits + 1, of_copies.is_affordable()
            copies += is_copying
            of_commits.note(commit)
    return Outcome(now / (step * steps) - 1, commits / steps, copies / steps)


def test_a_commit_under_50_ms_is_never_skipped(monkeypatch):
    assert paced(monkeypatch, step=0.01, commit=0.049, copy=0.01)[1:] == (1, 1)


@pytest.mark.parametrize(("step", "commit"), [(0.1, 0.06), (4, 0.1), (1, 2)])
def test_commits_and_copies_keep_to_the_budget_and_use_most_of_it(monkeypatch, step, commit):
    outcome = paced(monkeypatch, step, commit, step / 2, copy_slows_by=step / 2, steps=20000)
    assert 0.015 < outcome.slowdown < 0.03
    assert outcome.copies > 0


def test_copies_that_slow_nothing_down_keep_up(monkeypatch):
    assert paced(monkeypatch, step=4, commit=0.01, copy=3).copies > 0.85


@pytest.mark.parametrize("change", ["a step", "in place", "through data"])
def test_a_copy_beside_training_is_of_the_commit_or_is_dropped(monkeypatch, change):
    """On stand-ins for CUDA's streams: the second does nothing until something waits for it."""
    from muster._cache import Shard
    from muster.torch._memory import gpu_copy

    queued = []

    class OnSecondStream(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            queued.append(lambda: function(*args, **kwargs))

    @torch.no_grad()
    def catch_up(*_):
        while queued:
            queued.pop()()

    main = mock.Mock(wait_event=catch_up)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: main)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: OnSecondStream())
    monkeypatch.setattr(torch.cuda, "cudart", mock.MagicMock())
    monkeypatch.setattr(gpu_copy, "_side_stream", mock.Mock())
    event = mock.Mock(synchronize=catch_up, elapsed_time=lambda _: 1)
    monkeypatch.setattr(gpu_copy, "_mark", lambda _: event)

    weight, statistics = nn.Parameter(torch.ones(5000)), torch.ones(3)
    pairs = [(torch.zeros(5000), weight.detach()), (torch.zeros(3), statistics)]
    copy = gpu_copy.GpuCopy(Shard(1, 1, memoryview(bytearray(8))), pairs, [weight])
    assert not pairs[0][0].any()
    statistics += 1
    if change == "a step":
        weight.grad = torch.ones(5000)
        torch.optim.SGD([weight], lr=1).step()
    elif change == "in place":
        weight.detach()[1] = 5
    else:
        weight.data[1] = 5
    is_whole = copy.wait()
    copy.end()
    assert is_whole == all(target.eq(1).all() for target, _ in pairs) == (change == "a step")


def test_a_buffer_is_unpinned_before_shards_from_the_cpu_get_it_unmapped(monkeypatch):
    from muster._cache import Offer, Shard
    from muster.torch._memory import gpu_copy, series

    runtime = mock.Mock(
        **{f"cudaHost{name}.return_value": 0 for name in ("Register", "Unregister")}
    )
    monkeypatch.setattr(torch.cuda, "cudart", lambda: runtime)
    monkeypatch.setattr(gpu_copy, "_pinned", {})
    shards = [Shard(n, n, memoryview(bytearray(4096))) for n in range(6)]
    gpu_copy._pin(shards[0])
    cache = mock.Mock(find=lambda: Offer([], ""), begin=mock.Mock(side_effect=shards[1:]))
    commits = series.Series(cache)
    for step in range(5):
        runtime.cudaHostUnregister.assert_not_called()
        commits.write(step, torch.ones(1))
    runtime.cudaHostUnregister.assert_called_once_with(runtime.cudaHostRegister.call_args[0][0])


def test_a_call_that_returns_keeps_none_of_its_commits(monkeypatch):
    from muster import _cache

    begun = []

    def begin(number, _step, size, keep=()):
        begun.append((number, set(keep) - {0}))
        return _cache.Shard(number, 1, memoryview(bytearray(size)))

    cache = mock.Mock(find=lambda: _cache.Offer([], ""), begin=begin)
    cache.wait.return_value = _cache.Copy(is_safe=False, seconds=0)
    monkeypatch.setattr(_cache, "connect", lambda: cache)
    for _ in range(2):
        train(1, checkpoint=None)
    first = begun[0][0]
    assert [number - first for number, _ in begun] == list(range(6))
    assert [keep for _, keep in begun] == [set(), {first}, set(), set(), {first + 3}, set()]


def train(steps, checkpoint="state.pt", make_optimizer=None):
    """Saves before any step too. The second layer has no gradient, and so no state."""

    @mt.elastic(backend="gloo")
    def run(state):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        optimizer = (make_optimizer or torch.optim.AdamW)(model.parameters())
        if checkpoint:
            state.shard(model, optimizer)
        state.commit()
        while state.step < steps:
            model[0](torch.ones(3)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            state.step += 1
            state.commit()
        return model.state_dict()

    return run(mt.State(step=0, checkpoint=checkpoint, checkpoint_every=1))


@pytest.mark.parametrize("name", ["AdamW", "Adafactor", "SGD"])
def test_saving_and_loading_shards_changes_no_bit(name):
    kind = getattr(torch.optim, name)
    for steps in 0, 2, 5:
        weights = train(steps, make_optimizer=kind)
    torch.testing.assert_close(weights, train(5, None, kind), rtol=0, atol=0)


def test_the_last_three_checkpoints_are_ordinary_folders_to_go_back_to(tmp_path):
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    train(5)
    folders = sorted(tmp_path.glob("state.pt.shards/*"))
    assert [folder.name[0] for folder in folders] == ["4", "5", "6"]
    dcp_to_torch_save(folders[0], "whole.pt")
    third = train(3, None)
    torch.testing.assert_close(torch.load("whole.pt")["model"], third, rtol=0, atol=0)
    (tmp_path / "state.pt").write_bytes((folders[0] / "state.pt").read_bytes())
    torch.testing.assert_close(train(0), third, rtol=0, atol=0)


def test_a_save_after_the_function_leaves_the_sharded_checkpoint_whole():
    state = mt.State(step=0, checkpoint="state.pt")

    @mt.elastic(backend="gloo")
    def run(state):
        state.shard(nn.Linear(1, 1))
        state.step = 7
        state.commit()

    run(state)
    state.save()
    assert torch.load("state.pt")["values"]["step"] == 7


def test_ranks_that_write_to_different_disks_are_told(tmp_path):
    from muster.torch._checkpoints.safe_load import Loader
    from muster.torch._memory.stored import Part
    from muster.torch._shards.chunks import Chunks
    from muster.torch._shards.folder import Folder

    folder = Folder(tmp_path / "state.pt", "1-a", Loader(is_trusting=False))
    folder.write_part(Part(chunks=Chunks({}, {}, {})), rank=0, size=2)
    with pytest.raises(FileNotFoundError, match="every host sees"):
        folder.confirm(size=2)
    assert not (tmp_path / "state.pt").exists()


class Tally:
    def __init__(self, tensor=None):
        self.seen = {} if tensor is None else {"always": tensor}

    def state_dict(self):
        return self.seen

    def load_state_dict(self, seen):
        self.seen = seen


def test_what_goes_with_the_shards_comes_back_with_the_keys_that_it_had():
    @mt.elastic(backend="gloo")
    def run(state, steps):
        model, tally = nn.Linear(1, 1), Tally()
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.5)
        state.shard(model, optimizer, scheduler=scheduler, tally=tally)
        group = optimizer.param_groups[0]
        while state.step < steps:
            optimizer.step()
            scheduler.step()
            tally.seen[state.step] = torch.tensor(group["lr"])
            group["steps"] = group.get("steps", 0) + 1
            state.step += 1
            state.commit()
        return tally.seen, scheduler.milestones, group["steps"]

    run(mt.State(step=0, checkpoint="state.pt"), 2)
    found = run(mt.State(step=0, checkpoint="state.pt"), 4)
    assert found == ({0: 0.5, 1: 0.5, 2: 0.25, 3: 0.25}, {1: 1, 3: 1}, 4)


def test_a_second_sharded_object_comes_back_whole_or_is_refused():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    @mt.elastic(backend="gloo")
    def run(state, added):
        average = Tally(
            distribute_tensor(torch.zeros(2), init_device_mesh("cpu", (1,)), [Shard(0)])
        )
        state.shard(nn.Linear(1, 1), average=average)
        average.seen["always"] += 1
        average.seen |= added
        state.commit()
        return average.seen["always"].full_tensor().tolist()

    run(mt.State(checkpoint="state.pt"), {})
    assert run(mt.State(checkpoint="state.pt"), {"later": 1}) == [2, 2]
    with pytest.raises(ValueError, match=r"others\.average\.later, and the new average has no"):
        run(mt.State(checkpoint="state.pt"), {})
