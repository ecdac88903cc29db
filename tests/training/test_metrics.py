from functools import partial

import numpy as np
import pytest
import torch
from sklearn import metrics as oracle

from capsnet.inference import Predictions
from capsnet.training import metrics
from capsnet.training.calibration import calibrate_classes, calibrate_labels

N, K = 60, 4


def predictions(task, probabilities, decisions):
    return Predictions(
        task=task,
        classes=range(K),
        inputs=[""] * len(decisions),
        scores=probabilities,
        probabilities=probabilities,
        decisions=decisions,
    )


def case(task):
    """Targets, predictions with tied probabilities, and scikit-learn's version of each metric."""
    rng = np.random.default_rng(0)
    if task == "regression":
        y = 1e7 + rng.normal(size=(N, K))
        guess = y + rng.normal(size=(N, K)) / 2
        return (
            y,
            predictions(task, None, guess),
            {
                "mae": partial(oracle.mean_absolute_error, y, guess),
                "rmse": partial(oracle.root_mean_squared_error, y, guess),
                "r2": partial(oracle.r2_score, y, guess),
            },
        )
    p = rng.integers(1, 5, (N, K)) / 5
    if task == "single-label":
        y, guess, p = rng.integers(0, K, N), rng.integers(0, K, N), p / p.sum(1, keepdims=True)
        expected = {
            "balanced_accuracy": partial(oracle.balanced_accuracy_score, y, guess),
            "log_loss": partial(oracle.log_loss, y, p),
        }
    else:
        y, guess = (rng.random((N, K)) < p).astype(np.float32), (p > 0.5).astype(np.float32)

        def by_label(metric, answers, **weights):
            return np.mean([metric(y[:, k], answers[:, k], **weights) for k in range(K)])

        expected = {
            "balanced_accuracy": partial(by_label, oracle.balanced_accuracy_score, guess),
            "log_loss": partial(by_label, oracle.log_loss, p),
        }
    expected["accuracy"] = partial(oracle.accuracy_score, y, guess)
    expected["macro_f1"] = partial(oracle.f1_score, y, guess, average="macro")
    expected["auc"] = partial(oracle.roc_auc_score, y, p, multi_class="ovr")
    return y, predictions(task, p, guess), expected


@pytest.mark.parametrize("task", metrics.METRICS)
def test_metrics_match_scikit_learn(task):
    y, predicted, expected = case(task)
    weights = np.random.default_rng(1).poisson(1, (3, N))
    for name, reference in expected.items():
        metric = metrics.METRICS[task][name]
        assert metric(y, predicted) == pytest.approx(reference()), name
        weighted = [reference(sample_weight=row) for row in weights]
        assert metric(y, predicted, weights) == pytest.approx(weighted, rel=1e-5), name


def test_calibration_error_is_the_gap_in_each_bin():
    p = np.repeat([[0.9, 0.1], [0.4, 0.6]], 4, 0)
    predicted = predictions("single-label", p, p.argmax(1))
    y = np.array([0, 0, 1, 1, 1, 1, 1, 1])
    assert metrics.calibration_error(y, predicted) == pytest.approx((0.4 + 0.4) / 2)
    assert metrics.calibration_error(y, predicted, np.eye(8)[[0, 2]]) == pytest.approx([0.1, 0.9])


def test_one_class_alone_has_no_auc():
    y = np.zeros(3, int)
    scores = metrics.score(y, predictions("single-label", np.full((3, 2), 0.5), y))
    assert (scores["auc"], scores["balanced_accuracy"]) == (None, 1)


def test_calibration_undoes_overconfidence_and_class_weights():
    generator = torch.Generator().manual_seed(0)
    true = torch.randn(4000, 3, generator=generator) * 2 - torch.tensor([0, 0, 3])
    y = torch.multinomial(true.softmax(1), 1, generator=generator)[:, 0]
    weights = torch.tensor([1, 1, 8.0], dtype=torch.float64)
    logits = 3 * (true + weights.log())
    p, labels = calibrate_classes(logits, y, weights).decode("single-label", logits)
    assert np.abs(p - true.softmax(1).numpy()).mean() < 0.01
    assert (labels == (p * weights.numpy()).argmax(1)).all()

    y = torch.bernoulli(true.sigmoid(), generator=generator)
    p, _ = calibrate_labels(logits, y, weights).decode("multi-label", logits)
    assert np.abs(p - true.sigmoid().numpy()).mean() < 0.015


@pytest.mark.parametrize("samples", [2, 8, 200])
@pytest.mark.parametrize("margin", [2.0, 30.0, 1e4])
def test_a_perfect_validation_split_gives_no_certainty(samples, margin):
    y = torch.arange(samples) % 2
    logits = torch.nn.functional.one_hot(y) * margin
    p, labels = calibrate_classes(logits, y, torch.ones(2).double()).decode("single-label", logits)
    assert (labels == y.numpy()).all()
    assert 0.6 < p.max() < 1 - 0.01 / samples


def test_a_validation_split_that_is_all_wrong_flips_no_label():
    logits = torch.eye(2) * 5
    calibration = calibrate_classes(logits, torch.tensor([1, 0]), torch.ones(2).double())
    p, labels = calibration.decode("single-label", logits)
    assert labels.tolist() == [0, 1]
    assert p.max() < 0.75
