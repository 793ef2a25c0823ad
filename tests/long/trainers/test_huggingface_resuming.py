"""Resets of Hugging Face's Trainer, with what only it has."""

import json
from collections import Counter

import muster.huggingface
import pytest
import torch
import transformers
from forked_job import Job, SizedStream, Start, Stream, shuffled
from tiny_scripts import huggingface
from transformers.trainer_pt_utils import LengthGroupedSampler

pytestmark = [pytest.mark.torch, pytest.mark.timeout(600)]


@pytest.mark.parametrize("is_dispatched", [True, False])
@pytest.mark.parametrize("kind", [Stream, SizedStream])
def test_a_stream_is_used_once_across_resizes(tmp_path, kind, is_dispatched):
    # One sample is left for the last step's three ranks.
    starts = [Start(2, 2), Start(1, 5), Start(3, 7), Start(3, 10), Start(2)]
    config = {"dispatch_batches": is_dispatched}
    data = kind(lambda: shuffled(65))
    job = Job(
        tmp_path, huggingface, starts, data=data, samples=65, steps=17, accelerator_config=config
    )
    job.assert_each_sample_once(65, 2)
    assert job.warnings == []


def test_a_stream_s_workers_go_on_where_they_were(tmp_path):
    job = Job(
        tmp_path,
        huggingface,
        [Start(1, 3), Start(2)],
        data=Stream(lambda: range(64)),
        workers=2,
        steps=10,
    )
    job.assert_each_sample_once(64, 1)


class ByLength(transformers.Trainer):
    def _get_train_sampler(self, dataset=None):
        return LengthGroupedSampler(4, lengths=list(range(64)))


def test_an_order_from_the_global_generator_is_one_order_for_all_ranks(tmp_path):
    starts = [Start(1, 3), Start(3, 9), Start(2)]
    job = Job(tmp_path, huggingface, starts, trainer_class=ByLength, seeds_by_rank=True, epochs=3)
    job.assert_each_sample_once(64, 3)


@pytest.mark.parametrize(
    "config", [{"split_batches": True}, {"use_seedable_sampler": False}], ids=str
)
def test_other_ways_for_accelerate_to_divide_the_data(tmp_path, config):
    job = Job(
        tmp_path, huggingface, [Start(1, 3), Start(2, 10), Start(2)], accelerator_config=config
    )
    job.assert_each_sample_once(64, 2)


def test_a_fraction_of_an_epoch_is_kept(tmp_path):
    job = Job(tmp_path, huggingface, [Start(1, 4), Start(2, 12), Start(1)], epochs=1.5)
    assert job.uses(0) == Counter(range(64))
    assert list(job.uses(1).values()) == [1] * 32


def test_a_finished_job_takes_no_more_steps_and_a_longer_one_goes_on(tmp_path):
    job = Job(tmp_path, huggingface, [Start(2), Start(1)], steps=5, save_every=5)
    assert job.batches[-1]["step"] == 5
    job.run(Start(1), steps=11)
    job.assert_each_sample_once(64, 1)


def test_the_script_s_one_cycle_schedule_ends_with_the_job(tmp_path):
    def make(optimizer):
        steps = 32 // transformers.TrainingArguments("saved", use_cpu=True).world_size
        return torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=steps)

    job = Job(tmp_path, huggingface, [Start(2, 3), Start(1)], make_scheduler=make)
    assert len(job.rates) == 29 and job.rates[-1] < 1e-4 < job.rates[-4]
    assert job.warnings == []


def test_a_scheduler_of_unknown_length_is_reported(tmp_path):
    def make(optimizer):
        return transformers.get_linear_schedule_with_warmup(optimizer, 0, 16)

    job = Job(tmp_path, huggingface, [Start(2, 3), Start(1)], make_scheduler=make)
    assert ["ends at step 29" in line for line in job.warnings] == [True]


def test_an_evaluation_that_was_put_off_can_give_the_best_checkpoint(tmp_path):
    options = {"evaluates": 4, "save_every": 4, "load_best_model_at_end": True}
    job = Job(tmp_path, huggingface, [Start(1, 8), Start(1)], steps=8, **options)
    assert [(row["start"], row["step"]) for row in job.rows("evaluation")] == [(0, 4), (1, 8)]
    state = json.loads((tmp_path / "saved/checkpoint-8/trainer_state.json").read_text())
    assert state["best_model_checkpoint"].endswith("checkpoint-8")


class StopsEarly(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop |= state.global_step == 3


def test_an_early_stop_at_a_notice_holds_after_the_reset(tmp_path):
    job = Job(tmp_path, huggingface, [Start(1, 3), Start(1)], callbacks=[StopsEarly()])
    assert job.rows("weights")[0]["step"] == 3


def test_the_callbacks_states_may_be_restored(tmp_path):
    job = Job(
        tmp_path, huggingface, [Start(1, 3), Start(2)], restore_callback_states_from_checkpoint=True
    )
    job.assert_each_sample_once(64, 2)


def test_a_trainer_that_cannot_be_followed_is_refused_or_still_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(muster.huggingface, "missing_methods", lambda: ["_run_epoch"])
    with pytest.raises(AssertionError, match=r"cannot follow.*allow_inexact_resize"):
        Job(tmp_path / "refused", huggingface, [Start(1)])
    job = Job(tmp_path, huggingface, [Start(1, 3), Start(1)], is_inexact=True)
    assert [row["step"] for row in job.rows("batch")] == list(range(1, 33))
    assert ["cannot follow" in line for line in job.warnings] == [True, True]
