import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import capsnet
from capsnet import CapsnetError
from capsnet.data import Split, load_dataset, make_split
from capsnet.models import Recipe
from capsnet.options.training import TrainOptions
from capsnet.training import create_task, fit, loop
from capsnet.training.plan import make_plan
from capsnet.training.runs import default_folder
from capsnet.training.state import State, create_optimiser
from capsnet.training.tasks import LabelledTask

TINY = TrainOptions(epochs=3, batch_size=16, model_options={"width": 8}, device="cpu")


def features(samples, seed=0):
    return np.random.default_rng(seed).normal(size=(samples, 4)).astype(np.float32)


def test_a_run_learns_and_records_what_it_did(train, bars, capsys):
    run = train(epochs=12)
    metrics = run.metrics
    assert metrics["test"]["accuracy"] > 0.9
    assert metrics["warnings"] == []
    assert [row["epoch"] for row in metrics["history"]] == list(range(1, 13))
    assert all(0 < row["data_seconds"] < row["seconds"] for row in metrics["history"])
    assert metrics["parameters"] == sum(p.numel() for p in run.predictor.model.parameters())
    again = run.predictor.predict(bars.x[run.test_indices])
    np.testing.assert_allclose(again.probabilities, run.predictions.probabilities, atol=1e-5)
    np.testing.assert_array_equal(run.targets, bars.y[run.test_indices])
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "epoch 12/12" in printed.err
    assert "\x1b" not in printed.err


def test_the_test_split_influences_nothing(bars, split, tmp_path):
    x, y = bars.x.copy(), bars.y.copy()
    y[split.test] = np.random.default_rng(0).permutation(y[split.test])
    x[split.test[0]] *= 100
    honest = fit(bars, split, TINY, tmp_path / "honest")
    shuffled = fit(replace(bars, x=x, y=y), split, TINY, tmp_path / "shuffled")
    ours, theirs = honest.predictor, shuffled.predictor
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=0, atol=0)
    assert (ours.calibration, ours.scaling) == (theirs.calibration, theirs.scaling)
    assert honest.metrics["test"] != shuffled.metrics["test"]


def test_the_callers_random_state_is_neither_used_nor_changed(train):
    weights = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
        weights.append(train(f"run{seed}", epochs=1).predictor.model.state_dict())
        assert torch.equal(before[0], torch.get_rng_state())
        assert (before[1] == np.random.get_state()[1]).all()
        assert before[2] == random.getstate()
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("samples", "size"), [(33, 16), (3, 2), (5, 64), (64, 16)])
def test_an_epoch_has_each_sample_once_and_no_lone_one(bars, samples, size):
    split = Split(np.arange(samples), np.array([90]), np.array([91]))
    plan = make_plan(bars, split, replace(TINY, batch_size=size))
    epochs = [[part for e, _, part in loop._batches(plan, 0) if e == epoch] for epoch in (1, 2)]
    for batches in epochs:
        assert sorted(np.concatenate(batches)) == list(range(samples))
        assert all(2 <= len(batch) <= max(size, 3) for batch in batches)
    assert samples < 10 or (epochs[0][0] != epochs[1][0]).any()


def test_the_rate_rises_and_falls():
    recipe = Recipe(epochs=1, batch_size=1, learning_rate=8, warmup=0.2)
    assert [loop.learning_rate(recipe, step, 10) for step in range(10)] == [4, 8, *range(8, 0, -1)]
    assert loop.learning_rate(recipe, 0, 1) == 8


def test_the_optimiser_follows_the_models_groups():
    model = capsnet.create_model("cnn", (4,), 2)
    model.parameter_groups = lambda: [(list(model.head.parameters()), 0.5)]
    recipe = Recipe(epochs=1, batch_size=1, learning_rate=1, weight_decay=0.1)
    groups = create_optimiser(model, recipe).param_groups
    found = [(group["params"][0].ndim, group["factor"], group["weight_decay"]) for group in groups]
    assert found == [(2, 0.5, 0.1), (1, 0.5, 0)]


def test_the_loss_gets_the_progress_and_only_training_sees_labels(train, monkeypatch):
    seen, loss = [], LabelledTask.loss

    def spy(self, model, out, batch, progress):
        seen.extend([progress] * model.training)
        model.register_forward_pre_hook(check_labels)
        return loss(self, model, out, batch, progress)

    def check_labels(model, arguments):
        assert model.training == (len(arguments) == 2 and arguments[1] is not None)

    monkeypatch.setattr(LabelledTask, "loss", spy)
    train()
    np.testing.assert_allclose(seen, np.linspace(0, 1, 10))


@pytest.mark.parametrize(("more_errors", "expected"), [(0, False), (4, False), (15, True)])
def test_an_earlier_epoch_must_be_clearly_better(tmp_path, more_errors, expected):
    recipe = Recipe(epochs=1, batch_size=1, learning_rate=1)
    state = State(capsnet.create_model("cnn", (4,), 2), recipe, tmp_path)
    state.keep_if_best(1, (np.arange(100) < 10) * 1.0)
    assert state.best_is_clearly_better((np.arange(100) < 10 + more_errors) * 1.0) is expected


def test_a_late_collapse_ships_the_earlier_weights(train, monkeypatch):
    end_epoch = loop._end_epoch

    def collapse(state, plan, task, epoch):
        if epoch == 5:
            state.model.head.weight.data.neg_()
        end_epoch(state, plan, task, epoch)

    monkeypatch.setattr(loop, "_end_epoch", collapse)
    x = features(400)
    metrics = train(data=(x, (x[:, 0] > 0) * 1), model="cnn", epochs=5).metrics
    assert metrics["chosen_epoch"] < 5
    assert metrics["test"]["accuracy"] > 0.85


def test_a_rare_class_is_found_and_its_probability_stays_true(train):
    y = (np.arange(3000) % 20 == 0) * 1
    x = features(3000) + np.float32(1.5) * y[:, None] * np.float32([1, 0, 0, 0])
    run = train(data=(x, y), model="cnn", epochs=5, batch_size=128)
    # Choosing the likelier class would find 11% of the rare one, at best.
    assert run.predictions.decisions[run.targets == 1].mean() > 0.3
    assert run.predictions.probabilities[:, 1].mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(("counts", "weights"), [((60, 20), [1, 1]), ((90, 5), [1, 6])])
def test_only_rare_classes_are_weighted(bars, counts, weights):
    y = np.repeat([0, 1], counts)
    data = replace(bars, x=bars.x[: len(y)], y=y, labels=[0, 1])
    recipe = Recipe(epochs=1, batch_size=1, learning_rate=1)
    assert create_task(data, np.arange(len(y)), recipe).weights.tolist() == weights


@pytest.mark.parametrize("model", ["cnn", "compact-capsnet"])
def test_several_labels(train, model):
    x = features(400)
    y = (x[:, :3] > 0).astype(np.int64)
    run = train(data=(x, y), model=model, epochs=12, batch_size=32, model_options={})
    assert run.metrics["test"]["macro_f1"] > 0.85
    assert run.metrics["warnings"] == []
    assert run.predictor.predict(np.float32([[2, -2, 2, 0]])).labels == [[0, 2]]


@pytest.mark.parametrize("model", ["cnn", "compact-capsnet"])
def test_regression_answers_in_the_targets_units(train, model):
    x = features(400)
    y = np.c_[1e6 + 500.0 * x[:, 0], 1e-6 * x[:, 1]]
    run = train(data=(x, y), model=model, epochs=12, batch_size=32, model_options={})
    assert run.metrics["test"]["r2"] > 0.9
    assert run.metrics["warnings"] == []
    ((large, small),) = run.predictor.predict(np.float32([[1, -1, 0, 0]])).labels
    assert large == pytest.approx(1e6 + 500, abs=200)
    assert small == pytest.approx(-1e-6, abs=4e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs to be a whole number"),
        ({"learning_rate": float("nan")}, "learning rate above 0"),
        ({"weight_decay": -0.1}, "weight decay from 0 up"),
        ({"seed": -1}, "seed from 0"),
        ({"batch_size": 1}, "at least 2 samples"),
        ({"device": "abacus"}, "no device 'abacus'"),
        ({"model": "cnn", "routing": "uniform"}, "Unknown option of cnn 'routing'"),
        ({"model": "capsnet", "model_options": {"decoder": "no"}}, "true or false, got 'no'"),
        ({"model": "capsnet", "model_options": {"leaky": "nope"}}, "leaky of capsnet to be true"),
        ({"model": "capsnet", "model_options": {"reconstruction_weight": True}}, "be a number"),
        ({"model": "matrix-capsnet", "model_options": {"routing_options": 3}}, "be a table"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(train, tmp_path, options, message):
    with pytest.raises(CapsnetError, match=message):
        train(**options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("given", "used"), [(None, 0.05), (0, 0), (0.2, 0.2)])
def test_weight_decay_replaces_the_recipes_even_with_zero(bars, split, given, used):
    options = TrainOptions(model="cnn", weight_decay=given)
    assert make_plan(bars, split, options).recipe.weight_decay == used


def test_overlapping_splits_are_refused(bars, split, tmp_path):
    with pytest.raises(CapsnetError, match="overlap"):
        fit(bars, replace(split, test=split.train[:5]), TINY, tmp_path)


def test_the_default_folder_tells_runs_apart(bars):
    data = replace(bars, name="../my scans.npz")
    assert default_folder(data, TrainOptions()).as_posix() == "runs/my-scans-compact-capsnet"
    other = TrainOptions(model="capsnet", routing="uniform", seed=2)
    assert default_folder(data, other).name == "my-scans-capsnet-uniform-seed2"


def test_volumes_get_true_gradients_where_the_stem_is_two_deep(train):
    x = np.random.default_rng(0).normal(size=(30, 1, 6, 10, 10)).astype(np.float32)
    dataset = load_dataset((x, np.arange(30) % 3))
    plan = make_plan(dataset, make_split(dataset, 0), TINY)
    convolution, maps = torch.nn.Conv3d(16, 32, 3, padding=1), torch.randn(10, 16, 2, 3, 3)
    convolution.to(memory_format=torch.channels_last_3d)
    (expected,) = torch.autograd.grad(convolution(maps).square().sum(), convolution.weight)
    with plan.autocast():
        out = convolution(maps)
    (found,) = torch.autograd.grad(out.float().square().sum(), convolution.weight)
    assert (found - expected).norm() < 0.03 * expected.norm()
    assert np.isfinite(train(data=dataset).metrics["test"]["log_loss"])
