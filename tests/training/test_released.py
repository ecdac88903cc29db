"""Run folders that release 0.1.0 wrote, with released/write.py."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import capsnet
from capsnet import CapsnetError
from capsnet.data import load_dataset, make_split
from capsnet.models import learns_labels
from capsnet.options.data import DataOptions
from capsnet.options.training import TrainOptions
from capsnet.training import check_run, loop
from capsnet.training.folder import Run

RELEASED = Path(__file__).with_name("released")
WRITER = runpy.run_path(str(RELEASED / "write.py"))
DATA, RUNS, train = WRITER["DATA"], WRITER["RUNS"], WRITER["train"]


@pytest.fixture
def copy(tmp_path):
    return lambda stage, model: shutil.copytree(RELEASED / stage / model, tmp_path / model)


@pytest.mark.parametrize("model", RUNS)
def test_a_finished_run_is_reused_and_scores_as_it_did(copy, model):
    folder = copy("finished", model)
    files = {path: path.read_bytes() for path in folder.iterdir()}
    run = train(model, folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == files
    expected = {"split": "test", "samples": len(run.targets), **run.metrics["test"]}
    assert capsnet.evaluate(folder, DATA) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", RUNS)
def test_a_stopped_run_resumes_to_where_the_release_ended(copy, model, monkeypatch):
    steps, take_step = [], loop._take_step
    monkeypatch.setattr(
        loop, "_take_step", lambda s, *rest: steps.append(s.record.step) or take_step(s, *rest)
    )
    ours, theirs = train(model, copy("stopped", model)), Run(RELEASED / "finished" / model)
    assert steps == [8, 9, 10, 11]
    # Only some processors train compact-capsnet in bfloat16.
    tolerance = 2e-5 if model == "capsnet" else 0.05
    weights = (run.predictor.model.state_dict() for run in (ours, theirs))
    torch.testing.assert_close(*weights, rtol=tolerance, atol=tolerance)
    losses = [[row["loss"] for row in run.metrics["history"]] for run in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=tolerance)


@pytest.mark.parametrize("model", sorted(path.name for path in (RELEASED / "begun").iterdir()))
def test_each_models_default_command_still_means_the_same_run(copy, model, monkeypatch):
    monkeypatch.setattr("capsnet.training.runs.require_memory", lambda _: None)
    folder = copy("begun", model)
    (folder / "checkpoint-000000001.safetensors").touch()
    dataset = load_dataset(DATA, DataOptions(task=None if learns_labels(model) else "unlabelled"))
    arguments = dataset, make_split(dataset, 0), TrainOptions(model=model, device="cpu")
    check_run(*arguments, folder)
    with pytest.raises(CapsnetError, match="other settings: epochs"):
        check_run(*arguments[:2], replace(arguments[2], epochs=1), folder)


def test_a_setting_that_a_folder_lacks_counts_as_its_default(copy):
    folder = copy("finished", "capsnet")
    content = json.loads((folder / "run.json").read_text())
    settings = content["settings"]
    del settings["bfloat16"], settings["augmentation"]["mirror"]
    del settings["model_options"]["reconstruction_weight"]
    (folder / "run.json").write_text(json.dumps(content))
    assert train("capsnet", folder).metrics["epochs"] == 2

    del settings["augmentation"]["shift"], settings["model_options"]["channels"]
    (folder / "run.json").write_text(json.dumps(content))
    with pytest.raises(CapsnetError, match="channels is 256 there and 2 here; shift is 0 there"):
        train("capsnet", folder)
