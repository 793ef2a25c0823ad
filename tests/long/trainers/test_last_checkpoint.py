"""Finding the last whole checkpoint, among those that the trainers really save."""

import os
import shutil

import muster.huggingface
import muster.lightning
import pytest
import torch
import transformers
from forked_job import FAILED, Job, Start
from tiny_scripts import huggingface, lightning

pytestmark = [pytest.mark.torch, pytest.mark.timeout(600)]


@pytest.mark.parametrize("package", [muster.huggingface, muster.lightning])
def test_a_missing_or_empty_folder_has_none(tmp_path, package):
    assert package.last_checkpoint(tmp_path / "missing") is None
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-best").mkdir()
    (tmp_path / "checkpoint-2").touch()
    (tmp_path / "last.ckpt").symlink_to("gone.ckpt")
    assert package.last_checkpoint(tmp_path) is None


def cuts_of(path):
    """Leaves the file cut at several points, and then missing."""
    whole = path.read_bytes()
    for length in (0, 3, 9, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:length])
        yield length
    path.unlink()
    yield "missing"
    path.write_bytes(whole)


@pytest.mark.parametrize(("size", "has_callback"), [(3, True), (3, False), (1, False)])
def test_a_huggingface_save_with_any_file_cut_short_is_skipped(tmp_path, size, has_callback):
    Job(tmp_path, huggingface, [Start(size, has_callback=has_callback)], steps=10, save_every=9)
    saved = tmp_path / "saved"
    assert muster.huggingface.last_checkpoint(saved) == str(saved / "checkpoint-10")
    for path in list((saved / "checkpoint-10").iterdir()):
        for cut in cuts_of(path):
            is_whole = cut == "missing" and path.name in {"training_args.bin", "muster_state.pt"}
            expected = saved / f"checkpoint-{10 if is_whole else 9}"
            assert muster.huggingface.last_checkpoint(saved) == str(expected), (path.name, cut)


def test_a_script_s_own_files_do_not_spoil_a_checkpoint(tmp_path):
    Job(tmp_path, huggingface, [Start(1, 3)])
    for name in ("notes.json", "table.bin"):
        (tmp_path / "saved/checkpoint-3" / name).touch()
    assert muster.huggingface.last_checkpoint(tmp_path / "saved").endswith("checkpoint-3")


def test_a_save_of_only_the_model_is_whole(tmp_path):
    Job(tmp_path, huggingface, [Start(1, 3)], save_only_model=True)
    assert muster.huggingface.last_checkpoint(tmp_path / "saved").endswith("checkpoint-3")


class DiesWhileSaving(transformers.Trainer):
    def _save_optimizer_and_scheduler(self, folder):
        torch.save({}, f"{folder}/optimizer.pt")
        os._exit(FAILED)


def test_a_failure_while_a_step_is_saved_again_keeps_its_first_save(tmp_path):
    job = Job(tmp_path, huggingface, [Start(1, 16)], save_strategy="epoch", save_total_limit=1)
    job.run(Start(1, failure=-1), trainer_class=DiesWhileSaving)
    job.run(Start(2))
    job.assert_each_sample_once(64, 2)
    assert [row["step"] for row in job.rows("batch")].count(1) == 1
    assert os.listdir(tmp_path / "saved") == ["checkpoint-24"]


def test_lightning_s_last_is_the_highest_step_that_can_resume(tmp_path):
    def save(name, step, **more):
        torch.save({"epoch": 0, "global_step": step, **more}, tmp_path / name)

    save("last-v1.ckpt", 1000, optimizer_states=[])
    save("step=300.ckpt", 300, optimizer_states=[])
    save("last.ckpt", 9, optimizer_states=[])
    save("weights.ckpt", 2000)
    assert muster.lightning.last_checkpoint(tmp_path) == str(tmp_path / "last-v1.ckpt")
    for _ in cuts_of(tmp_path / "last-v1.ckpt"):
        assert muster.lightning.last_checkpoint(tmp_path) == str(tmp_path / "step=300.ckpt")


@pytest.mark.parametrize("name", ["last.ckpt", "last-v1.ckpt"])
def test_with_the_callback_lightning_passes_over_a_last_that_was_cut_short(tmp_path, name):
    job = Job(tmp_path, lightning, [Start(1, failure=6)], save_every=4)
    cut = (tmp_path / "saved/last.ckpt").read_bytes()[:500]
    (tmp_path / "saved" / name).write_bytes(cut)
    job.run(Start(2, 7))
    job.run(Start(1))
    job.assert_each_sample_once(64, 2)
    assert min(row["step"] for row in job.rows("batch") if row["start"] == 1) == 5
    assert ["cut short" in line for line in job.warnings] == [True]


def test_a_lightning_save_that_is_cut_short_leaves_the_earlier_file(tmp_path, monkeypatch):
    job = Job(tmp_path, lightning, [Start(1, 3)])

    def copy_part(source, target):
        with open(target, "wb") as file:
            file.write(b"PK")
        os._exit(FAILED)

    # How fsspec brings a file from the temporary folder.
    monkeypatch.setattr(shutil, "move", copy_part)
    job.run(Start(1, notice=5, failure=-1))
    assert muster.lightning.last_checkpoint(tmp_path / "saved").endswith("last.ckpt")
