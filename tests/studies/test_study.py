import json

import numpy as np
import pytest
import torch

import capsnet
from capsnet.cli import main
from capsnet.data.subsets import on_canvas
from capsnet.errors import CapsnetError
from capsnet.models.transforming_autoencoder import PRESETS
from capsnet.studies import list_studies, pose_pictures, pose_probes
from capsnet.studies.catalogue import autoencoder
from capsnet.training import runs


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """The whole autoencoder study, with tiny models and a few images of each split."""
    folder, split = tmp_path_factory.mktemp("study"), autoencoder.Lab.split

    def few(lab, dataset):
        whole = split(lab, dataset)
        return type(whole)(whole.train[:16], whole.val[:8], whole.test[:80])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(autoencoder.Lab, "split", few)
        patch.setattr(pose_probes, "RESAMPLES", 40)
        patch.setattr(pose_pictures, "POINTS", 5)
        for name, preset in PRESETS.items():
            patch.setitem(PRESETS, name, preset._replace(capsules=3, pairs=1))
        yield capsnet.study("autoencoder", budget="quick", out=folder, device="cpu", quiet=True)


def test_the_report_has_every_model_figure_and_interval(studied):
    results = json.loads((studied.folder / "results.json").read_text())
    page = (studied.folder / "report.html").read_text()
    assert {row["model"] for row in results["rows"]} == {m["name"] for m in results["models"]}
    assert all(0 <= row["low"] <= row["high"] and row["value"] > 0 for row in results["rows"])
    for part in (
        "Generative fields",
        "Predictions: 3d",
        "A moving digit",
        "Poses before and after",
    ):
        assert part in page
    assert ">n/a<" not in "".join(page.split())
    assert "translation: The predictions are hardly better" in studied.text()


def test_the_figures_are_those_of_the_runs(studied):
    metrics = json.loads((studied.folder / "runs/translation/metrics.json").read_text())["test"]
    rows = studied.results["rows"]
    found = {row["metric"]: row["value"] for row in rows if row["model"] == "translation"}
    assert found == pytest.approx(metrics, rel=1e-3)
    sizes = {model["name"]: model["parameters"] for model in studied.results["models"]}
    assert sizes["one-level"] == pytest.approx(sizes["two-levels"], rel=0.1)


def test_finished_runs_are_reused_and_other_settings_refused(studied, monkeypatch, capsys):
    monkeypatch.setattr(runs, "run_loop", None)
    command = ["study", "autoencoder", "--device", "cpu", "--out", str(studied.folder)]
    assert main([*command, "--budget", "quick"]) == 0
    assert capsys.readouterr().out.strip() == studied.text()
    assert main(command) == 1 and "budget is 'quick' there" in capsys.readouterr().err


def test_affine_mnist_keeps_the_ink_inside_and_large_shifts_are_large(studied):
    digits = capsnet.data.load_dataset("mnist-5k")
    predictor = capsnet.load(studied.folder / "runs/affine")
    probe = pose_probes.Probe("", lambda: predictor, on_canvas(digits, 40), np.arange(200))
    changes = probe.affine_mnist()
    source, target, _ = probe.maker.pairs(probe.test, changes)
    ink = target.sum((1, 2, 3)) / source.sum((1, 2, 3))
    torch.testing.assert_close(ink, changes.det(), rtol=0.03, atol=0)
    assert changes[:, :2, 2].abs().max() > 10
    assert probe.ring_of_shifts(8).abs().amax(1).tolist() == pytest.approx([8] * 200)


def test_the_joint_shift_error_weights_capsules_by_both_presences(studied):
    digits = on_canvas(capsnet.data.load_dataset("mnist-5k"), 40)
    predictor = capsnet.load(studied.folder / "runs/one-level")
    probe, x = (
        pose_probes.Probe("", lambda: predictor, digits, np.arange(130)),
        digits.batch(np.arange(130)),
    )
    (first, before), (second, after) = map(predictor.model.encode, (x, x.roll(4, 3)))
    weights, shift = (first * second)[..., None], torch.tensor([4.0, 0])
    expected = ((weights * (after - before)).sum(1) / weights.sum(1) - shift).norm(dim=1)
    found = probe.joint_shift_errors(shift.expand(130, 2))["joint_shift_error"]
    np.testing.assert_allclose(found, expected.detach(), atol=2e-5)
    assert "presence in both images" in studied.results["verdict"]


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [(-2, -1, "pixels better than"), (-1, 1, "no better than"), (1, 2, "worse than")],
)
def test_the_verdict_follows_the_interval(studied, low, high, words):
    assert words in autoencoder._verdict(studied.results["rows"], {"low": low, "high": high})


def test_mistakes_are_refused(tmp_path):
    assert "autoencoder" in list_studies()
    (tmp_path / "thesis.txt").touch()
    for name, options, message in [
        ("autoencodr", {}, "Did you mean 'autoencoder'"),
        ("autoencoder", {"budget": "fast"}, "Unknown budget"),
        ("autoencoder", {}, "thesis.txt"),
    ]:
        with pytest.raises(CapsnetError, match=message):
            capsnet.study(name, out=tmp_path, **options)
