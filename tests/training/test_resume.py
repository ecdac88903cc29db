import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

from capsnet import CapsnetError
from capsnet.inference.tensor_file import read_tensors
from capsnet.training import loop, state
from capsnet.training.claims import claim_folder


@pytest.fixture
def before_step(monkeypatch):
    """Calls an action with the training state, once, before the given step."""
    actions, take_step = {}, loop._take_step

    def intercepted(current, *arguments):
        actions.pop(current.record.step, lambda _: None)(current)
        return take_step(current, *arguments)

    monkeypatch.setattr(loop, "_take_step", intercepted)
    return actions.__setitem__


@pytest.fixture
def stop_after(train, before_step):
    """Presses Ctrl-C during each of the given steps, and starts the same run again."""

    def stop(*steps, **options):
        for step in steps:
            before_step(step - 1, lambda _: signal.raise_signal(signal.SIGINT))
            with pytest.raises(KeyboardInterrupt, match="same command resumes"):
                train(**options)

    return stop


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def model_bytes(run):
    return (run.folder / "model.safetensors").read_bytes()


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize("model", ["compact-capsnet", "capsnet", "cnn-deep"])
def test_resuming_in_and_between_epochs_gives_the_same_file(train, stop_after, model):
    handler = signal.getsignal(signal.SIGINT)
    whole = train("whole", model=model)
    stop_after(2, 5, 7, 10, model=model)
    resumed = train(model=model)
    assert model_bytes(resumed) == model_bytes(whole)
    for name in ("loss", "val_loss"):
        ours, theirs = ([row[name] for row in run.metrics["history"]] for run in (resumed, whole))
        assert ours == theirs
    assert not list(resumed.folder.glob("checkpoint*"))
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_crash_at_any_change_to_the_folder_resumes_to_the_same_file(train, monkeypatch, tmp_path):
    """A copy made just before each change to the folder is what a kill at that moment leaves."""
    crashes = []

    def copying_first(change):
        def intercepted(path, *arguments, **keywords):
            if os.path.exists(path) and Path(path).parent == tmp_path / "run":  # noqa: PTH110
                crashes.append(f"crash{len(crashes)}")
                shutil.copytree(tmp_path / "run", tmp_path / crashes[-1])
            return change(path, *arguments, **keywords)

        return intercepted

    options = {"model": "cnn", "batch_size": 33}
    with monkeypatch.context() as patch:
        patch.setattr(state, "MIN_CHECKPOINT_SECONDS", 0)
        patch.setattr(state, "CHECKPOINT_SHARE", 1e9)
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        whole = train(**options)
    assert len(crashes) >= 13  # Five results, and four checkpoints that come and go.
    for name in crashes:
        assert model_bytes(train(name, **options)) == model_bytes(whole)
        assert not list(tmp_path.glob(f"{name}/.*.partial"))


def test_ctrl_c_during_the_last_checkpoint_is_not_lost(train, before_step, monkeypatch):
    def interrupt_the_next_save(current):
        current.next_save = 0
        monkeypatch.setattr(current, "save", lambda: signal.raise_signal(signal.SIGINT))

    before_step(9, interrupt_the_next_save)
    with pytest.raises(KeyboardInterrupt, match="same command resumes"):
        train()


def test_a_device_that_runs_out_of_memory_gets_a_remedy(train, before_step):
    def exhaust(_):
        raise torch.OutOfMemoryError

    before_step(1, exhaust)
    with pytest.raises(CapsnetError, match=r"ran out of memory.*--batch-size below 16"):
        train()


def test_resuming_repeats_no_step_and_a_finished_run_is_reused(train, stop_after, before_step):
    stop_after(3)
    before_step(2, lambda _: pytest.fail("a step was repeated"))
    files = contents(train().folder)
    assert contents(train().folder) == files


def test_a_damaged_checkpoint_falls_back_on_the_one_before(train, stop_after, tmp_path, capsys):
    stop_after(1, 2, 3)
    older, newest = sorted((tmp_path / "run").glob("checkpoint*"))
    assert (older.stem[-1], newest.stem[-1]) == ("2", "3")
    flip_last_byte(newest)
    assert model_bytes(train()) == model_bytes(train("whole"))
    assert f"{newest} is damaged" in capsys.readouterr().err


def test_the_only_checkpoint_damaged_is_reported_and_kept(train, stop_after, tmp_path):
    stop_after(2)
    flip_last_byte(next((tmp_path / "run").glob("checkpoint*")))
    files = contents(tmp_path / "run")
    with pytest.raises(CapsnetError, match="is damaged, and there is no sound one"):
        train()
    assert contents(tmp_path / "run") == files


def test_a_damaged_model_is_not_reported_as_finished(train):
    flip_last_byte(train().folder / "model.safetensors")
    with pytest.raises(CapsnetError, match="checksum"):
        train()


def test_a_full_disk_loses_nothing(train, stop_after, before_step, monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    stop_after(2)
    files = contents(tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(state, "MIN_CHECKPOINT_SECONDS", 0)
        before_step(2, lambda _: patch.setattr(os, "fsync", full))
        with pytest.raises(CapsnetError, match=r"checkpoint.*No space left"):
            train()
    assert contents(tmp_path / "run") == files
    assert model_bytes(train()) == model_bytes(train("whole"))


def test_a_loss_that_is_not_finite_stops_the_run(train, stop_after, before_step, tmp_path):
    stop_after(2)
    before_step(3, lambda current: next(current.model.parameters()).data.fill_(torch.nan))
    with pytest.raises(CapsnetError, match=r"step 4 of 10.*last good checkpoint"):
        train()
    for checkpoint in (kept := list((tmp_path / "run").glob("checkpoint*"))):
        assert all(
            each.isfinite().all() for each in read_tensors(checkpoint, "checkpoint")[0].values()
        )
    assert kept
    assert not (tmp_path / "run" / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 3}, "epochs is 2 there and 3 here"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"iterations": 2}, "iterations is None there and 2 here"),
        ({"model": "cnn"}, "model is 'compact-capsnet' there and 'cnn' here"),
    ],
)
def test_other_settings_never_overwrite_a_run(train, stop_after, tmp_path, change, named):
    for prepare in (lambda: stop_after(1), train):
        prepare()
        files = contents(tmp_path / "run")
        with pytest.raises(CapsnetError, match=named):
            train(**change)
        assert contents(tmp_path / "run") == files


def test_other_data_never_overwrites_a_run(train, bars):
    train()
    x = bars.x.copy()
    x[5, 0, 0, 0] += 0.01
    with pytest.raises(CapsnetError, match="the data itself differs"):
        train(data=(x, bars.y))


def test_a_folder_of_other_files_is_left_alone(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "metrics.json").write_text("mine")
    with pytest.raises(CapsnetError, match="not empty"):
        train()
    assert contents(tmp_path / "run") == {"metrics.json": b"mine"}


def test_a_folder_takes_one_run_at_a_time(train, tmp_path):
    with claim_folder(tmp_path / "run", "run.json"):
        with pytest.raises(CapsnetError, match="Another process"):
            train()
        assert not (tmp_path / "run" / "run.json").exists()
    assert train().metrics["format"] == 1


def test_a_folder_of_a_newer_format_is_refused(train):
    settings = train().folder / "run.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format": 2}))
    with pytest.raises(CapsnetError, match=r"format 2.*Upgrade"):
        train()
