"""The sampler and data loaders, in one process."""

import gc
import random

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.in_place]


@pytest.fixture(autouse=True)
def _imports():
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, dist, mt  # noqa: PLW0603
    import muster.torch as mt
    import torch
    import torch.distributed as dist

    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.mark.parametrize(("workers", "persist"), [(0, False), (2, False), (2, True)])
def test_a_stream_that_shuffles_and_has_no_state_is_read_again_in_its_order(
    workers, persist, capfd
):
    import numpy as np
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            left = [x for x in torch.randperm(12).tolist() if not worker or x % 2 == worker.id]
            np.random.shuffle(left)
            while left:
                yield left.pop(random.randrange(len(left)))

    def read(failures):
        @mt.elastic(backend="gloo")
        def train(state):
            while len(state.read) < 24:
                for sample in state.loader:
                    state.read.append(sample.item())
                    state.drawn.append((random.random(), torch.rand(()).item()))
                    if len(state.read) in failures:
                        failures.remove(len(state.read))
                        state.rollback()
                        break
                    state.commit()
            return state.read, state.drawn

        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        loader = StatefulDataLoader(Stream(), num_workers=workers, persistent_workers=persist)
        return train(mt.State(loader=loader, read=[], drawn=[]))

    samples, drawn = read({1, 5, 6, 18})
    assert sorted(samples[:12]) == sorted(samples[12:]) == list(range(12))
    assert samples[:12] != samples[12:]
    assert (samples, drawn) == read(set())
    assert "may repeat" not in capfd.readouterr().err


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_that_comes_in_another_order_is_refused(workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(1 << 60), 3))

    @mt.elastic(backend="gloo")
    def train(state):
        next(iter(state.loader))
        state.commit()
        state.rollback()
        return len(list(state.loader))

    with pytest.raises(RuntimeError, match=r"state\.loader did not give the same batches"):
        train(mt.State(loader=StatefulDataLoader(Stream(), num_workers=workers)))


@pytest.mark.parametrize("size", [{"batch_size": 3}, {"global_batch_size": 7}])
def test_the_sampler_uses_each_sample_once_across_resizes(size, monkeypatch):
    saved, epochs = mt.ElasticSampler(50, **size).state_dict(), [[], [], []]
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    for world in [3, 1, 8, 2, 5] * 10:
        monkeypatch.setattr(dist, "get_world_size", lambda world=world: world)
        epoch = saved["epoch"]
        for rank in range(world if epoch < 3 else 0):
            monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
            sampler = mt.ElasticSampler(50, **size)
            sampler.load_state_dict(saved)
            # A loader reads ahead of what has been used.
            batches = list(sampler)
            assert len(batches) == len(sampler)
            epochs[epoch] += batches[0]
            sampler.advance()
        saved = sampler.state_dict()
    monkeypatch.undo()
    assert [sorted(used) for used in epochs] == [list(range(50))] * 3
    assert epochs[0] != epochs[1]


def shares_of(world, monkeypatch, saved=None, length=14, **options):
    """For each batch that is left of the epoch, each rank's share and whether it is padded."""
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: world)
    by_rank = []
    for rank in range(world):
        monkeypatch.setattr(dist, "get_rank", lambda rank=rank: rank)
        sampler = mt.ElasticSampler(length, **options)
        sampler.load_state_dict({**sampler.state_dict(), **(saved or {})})
        by_rank.append([])
        count = len(sampler)
        for share in sampler:
            by_rank[-1].append((share, sampler.is_padded))
            sampler.advance()
        assert (len(by_rank[-1]), sampler.epoch, sampler.position) == (count, 1, 0)
    monkeypatch.undo()
    return list(zip(*by_rank, strict=True))


@pytest.mark.parametrize("world", [1, 3, 5, 16])
@pytest.mark.parametrize("size", [{"batch_size": 2}, {"global_batch_size": 4}])
def test_a_padded_share_is_never_empty_and_says_what_to_leave_out(monkeypatch, world, size):
    batches = shares_of(world, monkeypatch, pad=True, **size)
    assert all(share for batch in batches for share, _ in batch)
    assert len({len(share) for share, _ in batches[-1]}) == 1
    real = [i for batch in batches for share, pads in batch for i in share[: len(share) - pads]]
    assert sorted(real) == list(range(14))


def test_drop_last_leaves_out_only_a_short_batch(monkeypatch):
    batches = shares_of(3, monkeypatch, batch_size=2, drop_last=True)
    assert [[len(share) for share, _ in batch] for batch in batches] == [[2, 2, 2]] * 2
    assert shares_of(3, monkeypatch, {"position": 10}, batch_size=2, drop_last=True) == []
    for world, size in (8, {"batch_size": 2}), (3, {"global_batch_size": 2}):
        with pytest.raises(ValueError, match="use pad=True"):
            shares_of(world, monkeypatch, drop_last=True, **size)
        monkeypatch.undo()


def test_a_plain_data_loader_over_the_sampler_resumes_with_the_same_numbers(tmp_path):
    @mt.elastic(backend="gloo")
    def train(state, steps):
        for _ in torch.utils.data.DataLoader(range(9), batch_sampler=state.sampler):
            state.drawn.append(torch.rand(()).item())
            state.sampler.advance()
            state.commit()
            if len(state.drawn) == steps:
                return state.drawn

    def run(name, steps):
        torch.manual_seed(0)
        state = mt.State(sampler=mt.ElasticSampler(9, 1), drawn=[], checkpoint=tmp_path / name)
        return train(state, steps)

    run("resumed", 2)
    assert run("resumed", 4) == run("steady", 4)


def test_a_stateful_loader_s_workers_do_not_draw_their_numbers_again():
    from torchdata.stateful_dataloader import StatefulDataLoader

    def draw(samples):
        return samples[0], torch.rand(()).item()

    state = mt.State(loader=StatefulDataLoader(range(8), num_workers=2, collate_fn=draw))
    batches = iter(state.loader)
    read = [next(batches) for _ in range(4)]
    state.commit()
    next(batches)
    state.rollback()
    samples, numbers = zip(*read, *state.loader, strict=True)
    assert (samples, len(set(numbers))) == (tuple(range(8)), 8)


def test_a_loader_s_worker_leaves_alone_the_group_of_a_past_generation():
    def collect(samples):
        gc.collect()
        return samples[0], gc.isenabled()

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    cycle = [dist.group.WORLD, dist.group.WORLD._get_backend(torch.device("cpu"))]
    cycle.append(cycle)
    dist.destroy_process_group()
    loader = torch.utils.data.DataLoader([7], num_workers=1, collate_fn=collect, timeout=60)
    # In the oldest generation, this process is slow to collect it.
    gc.collect()
    del cycle
    assert list(loader) == [(7, True)]
    assert gc.isenabled()


def test_the_sampler_notices_a_missing_advance():
    sampler = mt.ElasticSampler(4, 2)
    list(sampler)
    with pytest.raises(RuntimeError, match="advance"):
        list(sampler)
