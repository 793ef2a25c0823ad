"""What both callbacks make of a reset: the samples, the steps, the rate and the random numbers."""

import itertools
import random
from collections import Counter

import pytest
import torch
from forked_job import Job, SizedStream, Start, Stream, own_part, shuffled
from tiny_scripts import huggingface, lightning

pytestmark = [pytest.mark.torch, pytest.mark.timeout(600)]


@pytest.fixture(params=[huggingface, lightning])
def script(request):
    return request.param


def rows(**table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


@pytest.mark.parametrize(
    ("starts", "options"),
    rows(
        growth=([Start(1, 3), Start(2)], {}),
        growth_past_the_new_epoch_length=([Start(1, 13), Start(2)], {"epochs": 1}),
        shrinkage=([Start(2, 3), Start(1)], {}),
        several_in_an_epoch=([Start(1, 1), Start(3, 3), Start(3, 4), Start(2, 5), Start(1)], {}),
        later_epoch=([Start(2, 11), Start(3)], {"epochs": 3}),
        last_batch=([Start(1, 16), Start(3)], {}),
        accumulation=([Start(1, 1), Start(2, 2), Start(3)], {"accumulate": 3}),
        workers=([Start(1, 19), Start(2)], {"workers": 2, "persistent": True, "epochs": 3}),
        ordered=([Start(1, 3), Start(2, 5), Start(1)], {"shuffle": False}),
        odd_count=([Start(2, 2), Start(3)], {"samples": 61}),
        failure=([Start(2, failure=6), Start(3)], {"save_every": 2}),
        failure_after_an_epoch=([Start(2, failure=10), Start(1)], {"save_every": 4}),
    ),
)
def test_each_sample_is_used_once_in_an_epoch(tmp_path, script, starts, options):
    job = Job(tmp_path, script, starts, **options)
    job.assert_each_sample_once(options.get("samples", 64), options.get("epochs", 2))
    assert all(row["counts"] and len(row["samples"]) <= 4 for row in job.batches)
    assert job.warnings == []


def test_a_rank_without_a_sample_runs_one_that_adds_no_gradient(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 3), Start(2, 4), Start(2)], samples=8, batch=1)
    job.assert_each_sample_once(8, 2)
    assert [(row["step"], row["rank"]) for row in job.batches if not row["counts"]] == [(6, 1)]


def test_the_batch_size_may_change_with_the_size(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 3)], batch=6)
    job.run(Start(2), batch=3)
    job.assert_each_sample_once(64, 2)
    assert max(len(row["samples"]) for row in job.batches if row["start"] == 1) == 3


def test_with_drop_last_only_the_last_size_drops_samples(tmp_path, script):
    job = Job(tmp_path, script, [Start(3, 1), Start(1)], samples=70, drop_last=True, epochs=1)
    assert sorted(job.uses(0).values()) == [1] * 68
    assert {len(row["samples"]) for row in job.batches} == {4}


def test_a_dataset_of_the_datasets_package(tmp_path, script):
    import datasets
    import pyarrow

    data = datasets.Dataset(pyarrow.table({"x": range(64)}), fingerprint="numbers")
    Job(tmp_path, script, [Start(1, 3), Start(2)], data=data).assert_each_sample_once(64, 2)


def test_a_changed_dataset_is_reported(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 3)], epochs=1)
    job.run(Start(1), data=list(range(32)))
    assert ["the dataset" in line for line in job.warnings] == [True]


@pytest.mark.parametrize(
    ("starts", "options"),
    rows(
        one_rank=([Start(1, 3), Start(1, 20), Start(1)], {}),
        padded=([Start(2, 3), Start(2, 8), Start(2)], {"samples": 61, "seeds_by_rank": True}),
        evaluations=([Start(2, 4), Start(2, 8), Start(2)], {"evaluates": 4}),
        epoch_ends=([Start(1, 6), Start(1, 12), Start(1)], {"evaluates": "epoch", "accumulate": 3}),
        workers=([Start(1, 3), Start(1, 16), Start(1)], {"workers": 1, "persistent": True}),
        failure=([Start(2, failure=12), Start(2)], {"save_every": 5, "seeds_by_rank": True}),
        stream=(
            [Start(1, 3), Start(1, 20), Start(1)],
            {"data": Stream(lambda: range(64)), "steps": 40},
        ),
    ),
)
def test_at_a_fixed_size_a_run_equals_an_undisturbed_one(tmp_path, script, starts, options):
    job = Job(tmp_path / "reset", script, starts, **options)
    plain = Job(tmp_path / "plain", script, [Start(starts[0].size, has_callback=False)], **options)
    assert job.history == plain.history
    if not starts[0].failure:
        for kind in ("evaluation", "epoch end"):
            assert [row["step"] for row in job.rows(kind)] == [r["step"] for r in plain.rows(kind)]
    assert job.warnings == []


def test_no_two_ranks_or_steps_share_a_stream_that_differed(tmp_path, script):
    starts = [Start(1, 2), Start(3, 4), Start(1, 6), Start(3)]
    job = Job(tmp_path, script, starts, seeds_by_rank=True)
    draws = [draw for row in job.batches for draw in row["draws"]]
    # Python's and NumPy's generators are of one kind, but are seeded differently.
    assert len(set(draws)) == len(draws)


def test_a_stream_that_ranks_shared_stays_shared_and_goes_on(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 2), Start(2, 4), Start(3)])
    draws = {(row["step"], *row["draws"]) for row in job.batches}
    assert len(draws) == len({draw[1:] for draw in draws}) == job.batches[-1]["step"]


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        return index + torch.rand(()).item() / 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_s_random_numbers_are_not_repeated(tmp_path, script, workers):
    starts = [Start(1, 3), Start(1, 16), Start(1)]
    job = Job(tmp_path, script, starts, data=Augmented(), workers=workers, persistent=workers > 0)
    # As closely as a float32 holds them.
    noises = [tuple(round(x % 1, 3) for x in row["samples"]) for row in job.batches]
    assert len(set(noises)) == 32


@pytest.mark.parametrize("limit", [{"steps": 5}, {"steps": 16}, {"epochs": 1}], ids=str)
def test_a_notice_at_the_last_step_adds_no_step_and_the_script_goes_on(tmp_path, script, limit):
    last = limit.get("steps", 16)
    job = Job(tmp_path, script, [Start(1, last), Start(2)], evaluates="epoch", **limit)
    assert [row["step"] for row in job.rows("batch")] == list(range(1, last + 1))
    assert [row["step"] for row in job.rows("weights")] == [last, last]
    assert len({row["start"] for row in job.rows("epoch end")}) == 1


def test_a_notice_during_the_last_evaluation_loses_no_step(tmp_path, script):
    job = Job(tmp_path, script, epochs=1, evaluates="epoch")
    job.run(Start(1, notice=-1), notice_in_evaluation=True)
    job.run(Start(2))
    assert len(job.rows("batch")) == 16
    assert [row["step"] for row in job.rows("weights")] == [16, 16]


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1)], ids=str)
def test_max_steps_is_reached_at_any_size_in_whole_epochs(tmp_path, script, sizes):
    job = Job(tmp_path, script, [Start(sizes[0], 4), Start(sizes[1])], steps=30)
    assert job.batches[-1]["step"] == 30
    assert job.rates == pytest.approx([1 - step / 30 for step in range(30)])
    for epoch in range(job.batches[-1]["epoch"]):
        assert job.uses(epoch) == Counter(range(64))


@pytest.mark.parametrize("sizes", [(1, 2, 1), (2, 1, 2)], ids=str)
def test_the_rate_falls_with_the_samples_used(tmp_path, script, sizes):
    job = Job(tmp_path, script, [Start(sizes[0], 6), Start(sizes[1], 12), Start(sizes[2])])
    used = Counter()
    for row in job.batches:
        used[row["step"]] += len(row["samples"])
    ideal = [1 - count / 128 for count in itertools.accumulate([0, *used.values()])]
    assert job.rates == pytest.approx(ideal[:-1], abs=1 / 16)
    assert job.rates == sorted(job.rates, reverse=True) and job.rates[-1] > 0


def test_an_epoch_s_evaluation_comes_at_its_end_after_a_resize(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 1), Start(3)], evaluates="epoch", accumulate=2)
    ends = {row["epoch"]: row["step"] for row in job.batches}
    assert [row["step"] for row in job.rows("evaluation") if row["rank"] == 0] == [*ends.values()]


def test_a_checkpoint_from_without_the_callback_resumes(tmp_path, script):
    job = Job(tmp_path, script, [Start(2, failure=12, has_callback=False), Start(2)], save_every=5)
    job.assert_each_sample_once(64, 2)
    assert ["does not record" in line for line in job.warnings] == [True]


def test_a_checkpoint_from_without_the_callback_resumes_at_another_size(tmp_path, script):
    job = Job(tmp_path, script, [Start(2, failure=5, has_callback=False), Start(3)], save_every=2)
    assert job.uses(1) >= Counter(range(64)) and job.batches[-1]["epoch"] == 1
    if script is huggingface:
        job.assert_each_sample_once(64, 2)


def test_a_checkpoint_from_the_callback_resumes_without_it(tmp_path, script):
    job = Job(tmp_path, script, [Start(1, 3), Start(1, has_callback=False)])
    assert [row["step"] for row in job.rows("batch")] == list(range(1, 33))


@pytest.mark.parametrize("kind", [Stream, SizedStream])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_shuffled_stream_resumes_at_the_same_size(tmp_path, script, kind, workers):
    starts = [Start(1, 3), Start(1, 5), Start(1, 16), Start(1, 20), Start(1)]
    job = Job(tmp_path, script, starts, data=kind(shuffled), steps=32, workers=workers)
    job.assert_each_sample_once(64, 2)
    assert job.warnings == []


def test_a_stream_that_draws_between_the_steps_own_draws_resumes(tmp_path, script):
    def order():
        left = list(range(64))
        while left:
            yield left.pop((random.getrandbits(8) + torch.randint(64, ()).item()) % len(left))

    starts = [Start(1, 5), Start(1, 16), Start(1, 20), Start(1)]
    job = Job(tmp_path, script, starts, data=Stream(order), steps=32)
    job.assert_each_sample_once(64, 2)
    assert job.warnings == []


def test_a_stream_that_does_not_repeat_its_order_goes_on_only_if_allowed(tmp_path, script):
    data = Stream(lambda: random.Random().sample(range(64), 64))
    job = Job(tmp_path, script, [Start(1, 3)], data=data, steps=8)
    with pytest.raises(AssertionError, match=r"did not come again.*allow_inexact_resize"):
        job.run(Start(1))
    assert len(job.rows("batch")) == 3
    job.run(Start(1), is_inexact=True)
    assert ["did not come again" in line for line in job.warnings] == [True]


def test_a_stream_in_parts_resumes_at_its_size_and_at_another_only_if_allowed(tmp_path, script):
    options = {"data": Stream(own_part)}
    if script is huggingface:
        config = {"dispatch_batches": False}
        options = {"data": Stream(lambda: range(64)), "workers": 2, "accelerator_config": config}
    job = Job(tmp_path, script, [Start(2, 3), Start(2, 10)], steps=12, **options)
    assert (job.uses(0), job.warnings) == (Counter(range(64)), [])
    with pytest.raises(AssertionError, match="the checkpoint is of 2 ranks, and 1 would repeat"):
        job.run(Start(1))
    job.run(Start(1), is_inexact=True)
    assert ["its own part" in line for line in job.warnings] == [True]
