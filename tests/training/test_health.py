from dataclasses import replace

import numpy as np
import pytest
import torch

from capsnet import CapsnetError
from capsnet.data import load_dataset, make_split
from capsnet.inference import footprint
from capsnet.nn import CapsuleHead
from capsnet.options.training import TrainOptions
from capsnet.training import create_task, memory, plan
from capsnet.training.health import CapsuleWatch
from capsnet.training.meter import MemoryMeter
from capsnet.training.tasks import LabelledTask

CPU = torch.device("cpu")


@pytest.fixture
def warnings_after(train, bars, split):
    """What is said of a sound CapsNet once `harm` has been done to it."""
    run = train(model="capsnet", epochs=25, learning_rate=0.01)
    assert run.metrics["test"]["accuracy"] > 0.9
    planned = plan.make_plan(
        bars, replace(split, val=split.test, test=split.val), TrainOptions(model="capsnet")
    )
    task, model = create_task(bars, split.train, planned.recipe), run.predictor.model
    assert run.metrics["warnings"] == task.validate(model, planned).warnings == []

    def check(harm):
        with torch.no_grad():
            harm(model)
        return "\n".join(task.validate(model, planned).warnings)

    return check


@pytest.mark.parametrize(
    ("harm", "expected"),
    [
        (lambda m: [p.zero_() for p in m.primary.parameters()], "layer 'primary' are dead"),
        (lambda m: m.classes.weight.fill_(1e3), "layer 'classes' are saturated"),
        (lambda m: m.classes.weight[:, 1].zero_(), "capsules for 1 in layer 'classes' are dead"),
        (lambda m: m.conv.weight.zero_(), "output of layer 'classes' ignores the input"),
    ],
    ids=["dead", "saturated", "one class", "blind"],
)
def test_a_fault_is_named_with_its_layer_and_a_remedy(warnings_after, harm, expected):
    said = warnings_after(harm)
    assert expected in said
    assert "--learning-rate" in said


def test_a_head_and_its_last_layer_are_one_layer():
    model = torch.nn.Sequential(CapsuleHead(4, 3))
    with CapsuleWatch(model) as layers:
        for samples in (5, 2):
            model(torch.randn(samples, 4, 2, 2))
    assert [layer.samples for layer in layers.values()] == [7, 7]


def test_a_failing_run_says_so_early_and_in_its_metrics(train, capsys):
    x, y = np.ones((60, 1, 18, 18), np.float32), np.arange(60) % 2
    run = train(data=(x, y), model="capsnet", epochs=6, batch_size=2)
    assert "ignores the input" in run.metrics["warnings"][-1]
    assert "Warning: After epoch 5" in capsys.readouterr().err


def test_the_2017_design_at_224_pixels_is_refused_unbuilt(train, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "available_memory", lambda device: 24 * memory.GIB)
    monkeypatch.setattr("capsnet.training.loop.build_model", lambda _: pytest.fail("allocated"))
    x = np.random.default_rng(0).integers(0, 255, (50, 3, 224, 224), np.uint8)
    with pytest.raises(CapsnetError, match=r"603.\dM parameters and needs about \d\d.\d GiB"):
        train(data=(x, np.arange(50) % 10), model="capsnet", model_options={})
    assert not (tmp_path / "run").exists()


def test_the_estimate_counts_votes_only_where_they_are_stored(monkeypatch):
    x = np.random.default_rng(0).random((400, 1, 28, 28), np.float32)
    data = load_dataset((x, np.arange(400) % 20))
    options = TrainOptions(model="capsnet", batch_size=96, device="cpu")
    planned = plan.make_plan(data, make_split(data, 0), options)
    fused = memory.estimate_memory(planned)["activations"]
    reference = plan.outline(planned.config)
    reference.set_backend("reference")
    monkeypatch.setattr(footprint, "outline", lambda config: reference)
    maps, votes = 4 * 96 * 256 * 20 * 20, 4 * 96 * 1152 * 20 * 16
    assert maps < fused < votes < memory.estimate_memory(planned)["activations"]


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, folder, limit, used):
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / limit).write_text("max\n")
    (tmp_path / folder / limit).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"{used} 1000\nfile 3000\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.available_memory(CPU) == 4000


def test_the_meter_counts_only_its_own_run():
    for megabytes in (200, 50):
        with MemoryMeter(CPU) as meter:
            block = torch.ones(megabytes * 250_000)
            assert meter.peak_mb == pytest.approx(megabytes, abs=20)
        del block


def test_one_bad_epoch_raises_no_alarm(train, capsys, monkeypatch):
    validate, calls = LabelledTask.validate, []

    def ail_once(task, model, plan):
        calls.append(validate(task, model, plan))
        calls[-1].warnings[:] = ["Lost."] * (len(calls) == 2)
        return calls[-1]

    monkeypatch.setattr(LabelledTask, "validate", ail_once)
    monkeypatch.setattr("capsnet.training.loop.SETTLING_STEPS", 0)
    train(epochs=4)
    assert len(calls) >= 4
    assert "Lost." not in capsys.readouterr().err
