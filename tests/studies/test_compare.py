import csv
import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

import capsnet
from capsnet import CapsnetError
from capsnet.cli import main
from capsnet.data import load_dataset
from capsnet.options.compare import CompareOptions
from capsnet.report import render_page
from capsnet.studies import trial
from capsnet.studies.entrants import choose_entrants, routing_controls
from capsnet.studies.protocol import choose_protocol
from capsnet.studies.shipping import train_command
from capsnet.training import jobs, memory

CAPSNET = "capsnet:channels=4:primary_types=2"
CNNS = "cnn:width=4,cnn:width=8"
QUICK = {"models": CNNS, "epochs": 2, "folds": 1, "seeds": 1, "quiet": True}
LABELS = np.array(["=1+1", "<b>$x$", "plain"])


def pictures(count=90):
    rng, classes = np.random.default_rng(0), np.arange(count) % 3
    x = rng.integers(0, 60, (count, 18, 20), dtype=np.uint8)
    for image, label in zip(x, classes, strict=True):
        image[:, :: label + 2] = 255
    return x, LABELS[classes]


def vectors(count=120):
    x = np.random.default_rng(0).normal(size=(count, 6)).astype(np.float32)
    return x, (x[:, 0] > 0).astype(int)


def read_csv(folder):
    with (folder / "predictions.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def value(results, model, metric, condition="test"):
    where = {"model": model, "metric": metric, "condition": condition}
    (row,) = [row for row in results["rows"] if where.items() <= row.items()]
    return row["value"]


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    out = tmp_path_factory.mktemp("folded")
    models = f"{CAPSNET}:decoder=false,{CAPSNET}:decoder=false:uniform,{CAPSNET},cnn:width=4"
    return capsnet.compare(pictures(), models=models, epochs=2, folds=2, out=out, quiet=True)


def test_the_report_is_drawn_from_results_json_alone(folded):
    results = json.loads((folded.folder / "results.json").read_text("utf-8"))
    page = (folded.folder / "report.html").read_text("utf-8")
    assert results == folded.results
    assert page == render_page(results)
    for heading in ["Differences", "Cost", "Rotated", "Darkened", "Learning curves", "Confusion"]:
        assert heading in page
    assert [strip["name"] for strip in results["galleries"][0]["strips"]] == [
        "Test images",
        CAPSNET,
    ]
    assert "routing itself" in folded.verdict
    assert all(row["low"] <= row["value"] <= row["high"] for row in results["rows"])


def test_predictions_cover_every_sample_once_and_give_the_scores(folded):
    for model in folded.results["models"]:
        rows = [row for row in read_csv(folded.folder) if row["model"] == model["name"]]
        assert len(rows) == len({row["input"] for row in rows}) == 90
        assert {row["true_label"] for row in rows} == {"'=1+1", "<b>$x$", "plain"}
        right = sum(row["label"] == row["true_label"] for row in rows)
        assert right == sum(count for true, said, count in model["confusion"] if true == said)
        assert right / 90 == pytest.approx(value(folded.results, model["name"], "accuracy"))


def test_changed_images_go_to_the_model_that_held_them_out(folded):
    for name in (model["name"] for model in folded.results["models"]):
        unchanged = value(folded.results, name, "accuracy", "unchanged")
        assert unchanged == pytest.approx(value(folded.results, name, "accuracy"))


def test_all_models_get_the_same_splits_seeds_and_epochs(folded):
    def settings(run):
        stored = json.loads((folded.folder / run / "run.json").read_text())["settings"]
        return stored["split"], stored["seed"], stored["epochs"]

    first, *others = ([settings(r) for r in model["runs"]] for model in folded.results["models"])
    assert others == [first] * 3
    assert [seed for _, seed, _ in first] == [0, 1]


def test_the_command_that_it_ends_with_trains_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x, y = vectors()
    np.savez("it's $my data.npz", x=x, y=y)
    models = "cnn:width=4:learning_rate=1e-9,cnn:width=8:augment=false:weight_decay=2"
    flags = ["--models", models, "--epochs", "8", "--folds", "1", "--seeds", "1", "--seed", "3"]
    assert main(["compare", "it's $my data.npz", *flags, "--out", "both"]) == 0
    results, text = (
        json.loads((tmp_path / "both/results.json").read_text()),
        capsys.readouterr().out,
    )
    assert " ".join(text.split()).startswith(results["verdict"])
    assert results["ship"]["model"] == "cnn:width=8:augment=false:weight_decay=2"
    assert "trained once" in results["warnings"][0]

    assert main([*shlex.split(text.splitlines()[-1])[1:], "--out", "one"]) == 0
    shipped = json.loads((tmp_path / "one/metrics.json").read_text())["test"]["log_loss"]
    assert shipped == pytest.approx(value(results, results["ship"]["model"], "log_loss"))


def test_the_model_to_ship_ignores_test_labels(tmp_path):
    x, y = vectors(200)
    options = QUICK | {"models": "cnn:width=4:learning_rate=1e-9,cnn:width=8", "epochs": 8}
    splits = {"train": (x[:120], y[:120]), "val": (x[120:160], y[120:160])}
    results = capsnet.compare(splits | {"test": (x[160:], 1 - y[160:])}, out=tmp_path, **options)
    scores = [value(results.results, name, "accuracy") for name in options["models"].split(",")]
    assert scores[0] > scores[1]
    assert results.results["ship"]["model"] == "cnn:width=8"


def test_it_resumes_and_never_overwrites(tmp_path, monkeypatch):
    whole, real_fit = capsnet.compare(vectors(), out=tmp_path / "whole", **QUICK), jobs.fit

    def stop_at_the_second(dataset, split, options, out):
        if options.model_options["width"] == 8:
            raise KeyboardInterrupt
        return real_fit(dataset, split, options, out)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "fit", stop_at_the_second)
        capsnet.compare(vectors(), out=tmp_path / "parts", **QUICK)
    (first,) = tmp_path.glob("parts/runs/*/*/model.safetensors")
    written = first.stat().st_mtime_ns
    resumed = capsnet.compare(vectors(), out=tmp_path / "parts", **QUICK)
    assert resumed.results["rows"] == whole.results["rows"]
    assert first.stat().st_mtime_ns == written

    for change in [{"epochs": 3}, {"seeds": 2}, {"models": "cnn"}, {"learning_rate": 0.1}]:
        with pytest.raises(CapsnetError, match=f"other settings: {next(iter(change))}"):
            capsnet.compare(vectors(), out=resumed.folder, **QUICK | change)
    with pytest.raises(CapsnetError, match="the data itself differs"):
        capsnet.compare(vectors(130), out=resumed.folder, **QUICK)
    assert json.loads((resumed.folder / "results.json").read_text()) == resumed.results


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "cnn,capsnte"}, "Did you mean 'capsnet'"),
        ({"models": "cnn,capsnet"}, "takes images"),
        ({"models": "cnn,compact-capsnet:unifrom"}, "Did you mean 'uniform'"),
        ({"models": "cnn,cnn:uniform"}, "option of cnn 'routing'"),
        ({"models": "cnn,cnn:width=wide"}, "width of cnn to be a whole number"),
        ({"models": "compact-capsnet,compact-capsnet:dynamic"}, "are the same"),
        ({"models": "cnn:width=4,cnn:width=4096"}, "GiB of memory"),
        ({"models": "capsnet", "backbone": "resnet18"}, "None of the models takes"),
        ({"seeds": 0}, "seeds to be a whole number"),
        ({"folds": 500}, "fewer folds"),
        ({"sedes": 2}, "Did you mean 'seeds'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(memory, "available_memory", lambda device: 2**30)
    with pytest.raises(CapsnetError, match=message):
        capsnet.compare(vectors(), out=tmp_path / "out", **QUICK | options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(CapsnetError, match="not empty"):
        capsnet.compare(vectors(), out=tmp_path, **QUICK)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("task", "outputs", "deciding", "columns"),
    [("regression", 1, "mae", 6), ("regression", 2, "r2", 8), ("multi-label", 3, "auc", 13)],
)
def test_other_tasks(tmp_path, task, outputs, deciding, columns):
    x, _ = vectors()
    y = (x[:, :outputs] > 0).astype(int) if task == "multi-label" else 1000 * x[:, :outputs]
    options = QUICK | {"models": "compact-capsnet:width=4,cnn:width=4", "seeds": 2}
    results = capsnet.compare((x, y), task=task, out=tmp_path, **options).results
    assert results["deciding_metric"] == deciding
    assert results["metrics"][deciding]["in_words"] in results["verdict"]
    assert all(row["low"] < row["value"] < row["high"] for row in results["differences"])
    assert len(read_csv(tmp_path)[0]) == columns


def test_duplicates_across_given_splits_are_reported(tmp_path):
    x, y = vectors()
    data = {"train": (x[:90], y[:90]), "val": (x[100:], y[100:]), "test": (x[86:100], y[86:100])}
    assert "across splits: 4 test" in capsnet.compare(data, out=tmp_path, **QUICK).text()


def test_groups_and_exact_copies_are_resampled_whole():
    x, y = vectors(60)
    copied = load_dataset((np.tile(x, (3, 1)), np.tile(y, 3)))
    grouped = replace(load_dataset((x, y)), groups=np.arange(60) // 3)
    for dataset in (copied, grouped):
        protocol = choose_protocol(dataset, CompareOptions())
        assert set(np.unique(protocol.group_of_tested, return_counts=True)[1]) == {3}


def test_default_models():
    def names(data, **options):
        return [entrant.name for entrant in choose_entrants(data, CompareOptions(**options))]

    assert names("mnist-5k") == names("mnist") == ["capsnet", "frame-capsnet", "cnn"]
    assert names("photos") == ["compact-capsnet", "compact-capsnet:uniform", "cnn"]
    assert names("photos", models=["cnn", " capsnet"]) == ["cnn", "capsnet"]


def test_the_backbone_goes_to_all_that_take_it():
    options = CompareOptions(models="capsnet,compact-capsnet:uniform,cnn", backbone="resnet18")
    entrants = choose_entrants("photos", options)
    assert [each.options.backbone for each in entrants] == [None, "resnet18", "resnet18"]
    assert train_command("-photos", entrants[1].options) == (
        "capsnet train ./-photos --model compact-capsnet --routing uniform --backbone resnet18"
    )


def test_only_the_same_model_is_a_control_for_routing():
    models = "capsnet:iterations=2,capsnet:channels=8,compact-capsnet,capsnet:uniform"
    entrants = choose_entrants("photos", CompareOptions(models=models))
    assert routing_controls(entrants) == {"capsnet:iterations=2": "capsnet:uniform"}


@pytest.mark.parametrize(
    ("samples", "changes", "folds_and_seeds"),
    [
        (200, {}, (5, 1)),
        (200, {"given_split": np.repeat(["train", "test"], 100)}, (1, 3)),
        (5000, {}, (1, 3)),
        (5000, {"name": "mnist-5k"}, (1, 1)),
        (20_000, {}, (1, 1)),
    ],
)
def test_default_protocol(samples, changes, folds_and_seeds):
    protocol = choose_protocol(replace(load_dataset(vectors(samples)), **changes), CompareOptions())
    assert (len(protocol.splits), protocol.seeds) == folds_and_seeds


def test_the_first_models_recipe_sets_the_epochs(tmp_path, monkeypatch):
    def stop(self):
        raise KeyboardInterrupt([entrant.options.epochs for entrant in self.entrants])

    monkeypatch.setattr(trial.Trial, "train", stop)
    epochs = []
    for models in ([CAPSNET, "cnn"], ["cnn", CAPSNET]):
        with pytest.raises(KeyboardInterrupt) as stopped:
            capsnet.compare(pictures(3000), models=models, out=tmp_path)
        epochs.append(set(stopped.value.args[0]))
    assert len(epochs[0]) == len(epochs[1]) == 1
    assert epochs[0] != epochs[1]


def test_a_variant_is_described_by_all_its_changes():
    options = CompareOptions(models="cnn:width=8:shift=1:weight-decay=0.2")
    (entrant,) = choose_entrants("photos", options)
    assert entrant.description == "cnn with width=8, shift=1, weight_decay=0.2"
