"""Every study from end to end, with tiny models and a few samples."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from markupsafe import escape

import capsnet
from capsnet.cli import main
from capsnet.data import load_dataset
from capsnet.models import model_options
from capsnet.report.results import find_row
from capsnet.studies import equal_footing, lab, list_studies
from capsnet.studies.catalogue import scrambled
from capsnet.training import runs

TINY = {"channels": 4, "primary_types": 2, "conv_types": 2, "width": 2}
FEW = {"train": 20, "val": 10, "test": 20}
# tests/studies/test_study.py runs the autoencoder's.
STUDIES = [name for name in list_studies() if name != "autoencoder"]


def shrunk(job):
    known = model_options(job.options.model)
    tiny = job.options.model_options | {name: TINY[name] for name in TINY if name in known}
    return job._replace(options=replace(job.options, model_options=tiny, epochs=1))


@cache
def read_once(name):
    if name != "cifar10":
        return load_dataset(name)
    noise = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    return load_dataset((noise, np.arange(100) % 10))


@pytest.fixture(scope="module")
def run_study(tmp_path_factory):
    load, fit_all, generate_faces = lab.Lab.load, lab.fit_all, scrambled.generate_faces

    def load_few(self, source, split=None, **_):
        return load(self, read_once(source) if isinstance(source, str) else source, split, **FEW)

    @cache
    def run(name, **options):
        folder = tmp_path_factory.mktemp(name)
        return capsnet.study(name, budget="quick", out=folder, device="cpu", quiet=True, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lab.Lab, "load", load_few)
        patch.setattr(lab, "fit_all", lambda jobs: fit_all(map(shrunk, jobs)))
        patch.setattr(scrambled, "generate_faces", lambda _: generate_faces(100))
        patch.setattr(equal_footing, "MOST_HALVINGS", 1)
        yield run


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_measures_all_its_models_and_reports_them(run_study, name):
    studied = run_study(name)
    results, page = studied.results, (studied.folder / "report.html").read_text()
    assert results == json.loads((studied.folder / "results.json").read_text())
    assert {row["model"] for row in results["rows"]} == {m["name"] for m in results["models"]}
    assert all(row["low"] <= row["value"] <= row["high"] for row in results["rows"])
    assert all(escape(claim["claim"]) in page for claim in results["claims"])
    assert "against" in results["verdict"] or "target" in results["verdict"]
    assert name.startswith("record") or "cnn" in {model["name"] for model in results["models"]}
    settings = [json.loads(file.read_text()) for file in studied.folder.glob("runs/*/run.json")]
    shapes = {str(run["settings"]["input_shape"]) for run in settings}
    assert len({str(run["settings"]["augmentation"]) for run in settings}) <= len(shapes)
    for claim in results["claims"]:
        assert claim["claim"] in studied.text()
    for cited in results["published"]:
        ours = find_row(results, cited["model"], cited["condition"], cited["metric"])
        assert ours or cited["model"] == "cnn-2017"


def test_the_rows_are_those_of_the_runs(run_study):
    studied = run_study("mnist")
    for model in (each for each in studied.results["models"] if "runs" in each):
        metrics = json.loads((studied.folder / model["runs"][0] / "metrics.json").read_text())
        row = find_row(studied.results, model["name"], "test", "error")
        assert row["value"] == pytest.approx(1 - metrics["test"]["accuracy"])
    assert "not run" in studied.text()


def test_switching_routing_off_leaves_uniform_couplings(run_study):
    results = run_study("routing").results
    for model in ("compact-capsnet:dynamic", "compact-capsnet:em"):
        first = find_row(results, model, "rounds 1", "largest_coupling")
        third = find_row(results, model, "rounds 3", "largest_coupling")
        assert first["value"] == pytest.approx(0.1)
        assert third["value"] == find_row(results, model, "test", "largest_coupling")["value"] > 0.1


def test_more_seeds_reuse_the_finished_runs_and_add_up_the_time(run_study, monkeypatch, capsys):
    studied, trained, run_loop = run_study("record-capsnet"), [], runs.run_loop
    before = json.loads((studied.folder / "study.json").read_text())["training"]["cpu_seconds"]

    def counting(plan, *rest):
        trained.append(plan.seed)
        return run_loop(plan, *rest)

    monkeypatch.setattr(runs, "run_loop", counting)
    command = ["study", "record-capsnet", "--budget", "quick", "--device", "cpu", "--seeds", "2"]
    assert main([*command, "--out", str(studied.folder)]) == 0
    assert "The target of 0.35% is not judged" in capsys.readouterr().out
    results = json.loads((studied.folder / "results.json").read_text())
    after = json.loads((studied.folder / "study.json").read_text())["training"]["cpu_seconds"]
    assert trained == [1] and results["seeds"] == [0, 1]
    assert results["rows"][0]["by_seed"][0] == studied.results["rows"][0]["value"]
    assert results["time"]["cpu_seconds"] > after > before > 0
