"""Resets of Lightning's Trainer, with what only it has."""

import os
from collections import Counter

import lightning.pytorch as pl
import muster._trainers.sampler_position
import muster.lightning
import pytest
import torch
from forked_job import Job, SizedStream, Start, Stream, own_part
from tiny_scripts import lightning
from torch.utils.data import DataLoader, DistributedSampler, Sampler, SubsetRandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = [pytest.mark.torch, pytest.mark.timeout(600)]

DATA = list(range(64))


def own_sampler():
    place = int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    return DataLoader(DATA, 4, sampler=DistributedSampler(DATA, *place))


def wrapped_sampler():
    return DataLoader(DATA, 4, sampler=SubsetRandomSampler(DATA))


def stateful():
    return StatefulDataLoader(DATA, batch_size=4, shuffle=True)


@pytest.mark.parametrize("loader", [own_sampler, wrapped_sampler, stateful])
def test_each_sample_is_used_once_with_other_loaders(tmp_path, loader):
    job = Job(tmp_path, lightning, [Start(1, 3), Start(3, 9), Start(2)], loader=loader)
    job.assert_each_sample_once(64, 2)


class Groups(Sampler):
    """Each batch is a run of eight, and a rank takes every so many."""

    def __iter__(self):
        starts = range(0, 64, 8)[int(os.environ["RANK"]) :: int(os.environ["WORLD_SIZE"])]
        return ([*range(start, start + 8)] for start in starts)

    def __len__(self):
        return len([*iter(self)])


def test_a_batch_sampler_s_groups_are_not_mixed(tmp_path):
    options = {"loader": lambda: DataLoader(DATA, batch_sampler=Groups())}
    job = Job(
        tmp_path, lightning, [Start(1, 3), Start(2)], use_distributed_sampler=False, **options
    )
    job.assert_each_sample_once(64, 2)
    assert all(len({sample // 8 for sample in row["samples"]}) == 1 for row in job.batches)


def test_a_loader_s_own_generator_goes_on(tmp_path):
    def loader():
        return DataLoader(DATA, 4, shuffle=True, generator=torch.Generator().manual_seed(1))

    job = Job(tmp_path / "reset", lightning, [Start(1, 3), Start(1)], loader=loader)
    plain = Job(tmp_path / "plain", lightning, [Start(1, has_callback=False)], loader=loader)
    assert job.history == plain.history


def test_loaders_may_be_made_again_for_each_epoch(tmp_path):
    starts = [Start(1, 19), Start(3, 24), Start(2)]
    job = Job(tmp_path, lightning, starts, epochs=3, reload_dataloaders_every_n_epochs=1)
    job.assert_each_sample_once(64, 3)


def test_an_epoch_too_long_to_record_resumes_at_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(muster._trainers.sampler_position, "MOST_SAMPLES", 10)
    job = Job(tmp_path, lightning, [Start(1, 3), Start(1, 20)])
    assert (job.uses(0), job.warnings) == (Counter(DATA), [])
    job.run(Start(2), is_inexact=True)
    assert ["more than 10 samples" in line for line in job.warnings] == [True]


@pytest.mark.parametrize(("limit", "samples"), [(0.5, 32), (6, 40)])
def test_a_limit_on_the_batches_holds_for_the_whole_epoch(tmp_path, limit, samples):
    job = Job(tmp_path, lightning, [Start(1, 2), Start(2)], limit_train_batches=limit)
    assert list(job.uses(0).values()) == [1] * samples


@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)], ids=str)
def test_a_one_cycle_schedule_ends_with_the_job(tmp_path, sizes):
    job = Job(tmp_path, lightning, [Start(sizes[0], 3), Start(sizes[1])], schedule="one cycle")
    assert job.rates[-1] < 1e-4 < job.rates[-2]


def test_a_scheduler_by_epoch_steps_once_in_each(tmp_path):
    starts = [Start(1, 16), Start(2, 19), Start(1, failure=31), Start(2)]
    job = Job(tmp_path, lightning, starts, schedule="by epoch", epochs=4, save_every=29)
    assert {(row["epoch"], row["rate"]) for row in job.batches} == {(e, 0.5**e) for e in range(4)}


def test_a_checkpoint_between_two_steps_loses_no_sample(tmp_path):
    saver = pl.callbacks.ModelCheckpoint(tmp_path / "saved", save_last=True, every_n_epochs=1)
    job = Job(
        tmp_path,
        lightning,
        [Start(1, failure=3)],
        accumulate=3,
        evaluates=4,
        callbacks=[saver],
        save_every=99,
    )
    job.run(Start(2), evaluates=None)
    job.assert_each_sample_once(64, 2)
    assert min(row["step"] for row in job.rows("batch") if row["start"] == 1) == 2


def test_the_accumulation_may_change_with_the_epoch(tmp_path):
    options = {
        "callbacks": [pl.callbacks.GradientAccumulationScheduler({1: 4})],
        "schedule": "by epoch",
    }
    job = Job(tmp_path / "reset", lightning, [Start(1, 18), Start(1)], **options)
    plain = Job(tmp_path / "plain", lightning, [Start(1, has_callback=False)], **options)
    assert job.history == plain.history


def combined():
    return {"x": DataLoader(DATA, 4, shuffle=True), "other": DataLoader(DATA[:24], 4)}


def batches():
    return list(torch.arange(64).split(4))


def unbatched():
    return DataLoader(batches(), None, shuffle=True)


@pytest.mark.parametrize("loader", [combined, unbatched])
def test_data_without_one_batch_sampler_resumes_at_its_size(tmp_path, loader):
    job = Job(
        tmp_path, lightning, [Start(1, 3), Start(1, 9), Start(1, 20), Start(1)], loader=loader
    )
    job.assert_each_sample_once(64, 2)
    assert job.warnings == []


class ResumesByItself(torch.utils.data.IterableDataset):
    """It cannot be read again, since each epoch has an order of its own."""

    def __init__(self):
        self.state = {"part": int(os.environ["RANK"]), "epoch": 0, "read": 0}

    def __iter__(self):
        state = self.state
        if state["read"] == 32:
            state.update(epoch=state["epoch"] + 1, read=0)
        while state["read"] < 32:
            state["read"] += 1
            yield 32 * state["part"] + (state["read"] + 5 * state["epoch"]) % 32

    def state_dict(self):
        return dict(self.state)

    def load_state_dict(self, state):
        self.state = dict(state)


def resumes_by_itself():
    return StatefulDataLoader(ResumesByItself(), 4)


def streams():
    import datasets
    import pyarrow

    data = datasets.Dataset(pyarrow.table({"x": own_part()}), fingerprint="numbers")
    return StatefulDataLoader(data.to_iterable_dataset().shuffle(0, buffer_size=10), 4)


def has_a_length():
    class Sized(SizedStream):
        read = skipped = 0

        def __iter__(self):
            self.read, self.skipped = self.skipped, 0
            return map(self.count, self.order()[self.read :])

        def count(self, sample):
            self.read += 1
            return sample

        def state_dict(self):
            return {"read": self.read}

        def load_state_dict(self, state):
            self.skipped = self.read = state["read"]

    return StatefulDataLoader(Sized(own_part), 4)


def only_counts():
    return StatefulDataLoader(Stream(own_part), 4)


@pytest.mark.parametrize("loader", [resumes_by_itself, streams, has_a_length, only_counts])
def test_each_rank_s_loader_goes_on_from_its_own_state(tmp_path, loader):
    options = {"loader": loader, "schedule": "by epoch", "accumulate": 2, "epochs": 3}
    starts = [Start(2, 1), Start(2, 2), Start(2, 4), Start(2, 6), Start(2)]
    job = Job(tmp_path / "reset", lightning, starts, **options)
    job.assert_each_sample_once(64, 3)
    assert job.history == Job(tmp_path / "plain", lightning, [Start(2)], **options).history
    assert job.warnings == []


def test_a_step_that_fetches_its_own_batches_is_refused_unless_allowed(tmp_path):
    job = Job(tmp_path, lightning, [Start(1, failure=3)], fetches=True)
    assert "TypeError: training_step() takes dataloader_iter" in job.output
    assert job.rows("batch") == []
    job.run(Start(1), is_inexact=True)
    job.assert_each_sample_once(64, 2)


def test_on_train_end_runs_when_the_notice_comes_at_the_last_step(tmp_path):
    job = Job(tmp_path, lightning, [Start(1, 5), Start(1)], steps=5, evaluates=5)
    assert [len(job.rows(kind)) for kind in ("evaluation", "train end")] == [1, 1]


class StopsEarly(pl.Callback):
    def on_train_epoch_end(self, trainer, _):
        trainer.should_stop = True


def test_an_early_stop_at_a_notice_holds_after_the_reset(tmp_path):
    job = Job(tmp_path, lightning, [Start(1, 16), Start(1)], callbacks=[StopsEarly()])
    assert job.rows("weights")[0]["step"] == 16


def test_the_progress_bar_and_a_logger_go_on(tmp_path):
    options = {"enable_progress_bar": True, "log_every_n_steps": 1, "logger": True}
    job = Job(tmp_path, lightning, [Start(1, 3), Start(2)], **options)
    job.assert_each_sample_once(64, 2)


def test_a_version_that_cannot_be_followed_is_refused_or_still_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(muster.lightning, "can_follow", lambda _: False)
    with pytest.raises(AssertionError, match=r"cannot follow.*allow_inexact_resize"):
        Job(tmp_path / "refused", lightning, [Start(1)])
    job = Job(tmp_path, lightning, [Start(1, 3), Start(1)], is_inexact=True)
    assert [row["step"] for row in job.rows("batch")] == list(range(1, 33))
    assert ["cannot follow" in line for line in job.warnings] == [True, True]
