import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from capsnet.inference import Predictions
from capsnet.studies.analysis import analyse, describe_metric
from capsnet.studies.verdict import write_verdict

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verdict_honesty.py"))


def answers(targets, right):
    decisions = np.where(right, targets, targets == 0)
    return Predictions(
        task="single-label", classes=[], inputs=[], scores=decisions, decisions=decisions
    )


def measure(targets, runs, metric="accuracy", **design):
    predictions = {name: [answers(targets, r) for r in seeds] for name, seeds in runs.items()}
    return analyse(targets, predictions, [metric], **design)


def width(row):
    return row["high"] - row["low"]


def chances(shape, accuracy, seed=0):
    return np.random.default_rng(seed).random(shape) < accuracy


@pytest.mark.parametrize(
    "setting",
    [
        "1 seed, 200 samples",
        "1 seed, 8 of 200 in one class",
        "1 seed, 200 classes of 2 samples",
        "3 seeds, 8 groups, each of one class",
        "3 seeds, regression",
        "5 folds, at chance",
    ],
)
def test_equal_models_rarely_have_a_winner_and_a_real_lead_is_found(setting):
    world = SIMULATION["WORLDS"][setting]
    assert SIMULATION["false_winners"](world, 150) <= 0.08
    assert SIMULATION["leads_found"](world, 20) >= 0.6


def test_unsteady_training_and_several_models_make_no_false_winners():
    world = SIMULATION["World"](models=4, run_spread=0.3)
    assert SIMULATION["false_winners"](world, 100) <= 0.08


@pytest.mark.parametrize("hits", [160, 200])
def test_accuracy_of_steady_seeds_has_about_wilsons_interval(hits):
    right = np.arange(200) < hits
    (row,), _ = measure(np.arange(200) % 2, {"a": [right, right]})
    expected = stats.binomtest(hits, 200).proportion_ci(method="wilson")
    assert row["value"] == hits / 200
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected), abs=0.005)


def test_differences_are_paired():
    first = chances(2000, 0.7)
    second = first & (np.arange(2000) >= 30)
    rows, (gap,) = measure(np.arange(2000) % 2, {"a": [first] * 2, "b": [second] * 2})
    assert rows[0]["low"] < rows[1]["value"]
    assert gap["winner"] == "a"


def test_models_that_never_disagree_still_get_an_interval():
    right = [np.ones(40, bool)] * 2
    _, (gap,) = measure(np.arange(40) % 2, {"a": right, "b": right})
    assert gap["winner"] is None
    assert gap["low"] < -0.05 < 0.05 < gap["high"]


def test_copies_within_a_group_add_no_certainty():
    targets, right, copies = np.arange(50) % 2, chances(50, 0.7), np.arange(500) // 10
    (alone,), _ = measure(targets, {"a": [right] * 2})
    (grouped,), _ = measure(targets[copies], {"a": [right[copies]] * 2}, groups=copies + 7)
    assert width(grouped) == pytest.approx(width(alone))


def test_one_group_decides_nothing():
    runs = {"a": [chances(100, 0.9)], "b": [chances(100, 0.1)]}
    rows, (gap,) = measure(np.arange(100) % 2, runs, groups=np.zeros(100, int))
    assert (rows[0]["low"], rows[0]["high"], gap["winner"]) == (0, 1, None)


def test_spread_between_seeds_widens_the_interval():
    targets = np.arange(3000) % 2
    (steady,), _ = measure(targets, {"a": chances((3, 3000), 0.8)})
    (unsteady,), _ = measure(targets, {"a": chances((3, 3000), np.c_[[0.75, 0.8, 0.85]])})
    assert width(unsteady) > 4 * width(steady)


def test_folds_widen_the_interval():
    targets, runs = np.arange(500) % 2, {"a": [chances(500, 0.8)] * 2}
    (single,), _ = measure(targets, runs)
    (folded,), _ = measure(targets, runs, folds=np.arange(500) // 100)
    assert width(folded) > 1.45 * width(single)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1"])
def test_many_small_classes_are_no_more_certain_than_their_samples(metric):
    targets, runs = np.arange(400) % 200, {"a": [chances(400, 0.7)] * 2}
    (plain,), _ = measure(targets, runs)
    (by_class,), _ = measure(targets, runs, metric)
    assert width(by_class) > 0.9 * width(plain)


def test_balanced_accuracy_matches_scikit_learn():
    targets, right = np.minimum(np.arange(300) % 11, 3), chances(300, 0.7)
    (row,), _ = measure(targets, {"a": [right]}, "balanced_accuracy")
    expected = balanced_accuracy_score(targets, answers(targets, right).decisions)
    assert row["value"] == pytest.approx(expected)


def test_the_smaller_error_wins():
    targets, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
    runs = {
        name: [Predictions(task="regression", classes=[], inputs=[], scores=x, decisions=x)]
        for name, x in {"rough": targets + noise, "fine": targets + noise / 3}.items()
    }
    _, differences = analyse(targets, runs, ["mae", "r2"])
    assert [row["winner"] for row in differences] == ["fine", "fine"]


def verdict_for(accuracies, **keywords):
    rank = np.arange(1000) / 1000
    runs = {name: [rank < accuracy] * 2 for name, accuracy in accuracies.items()}
    rows, differences = measure(np.arange(1000) % 2, runs)
    return write_verdict(rows, differences, describe_metric("accuracy", 1000), **keywords)


@pytest.mark.parametrize(
    ("accuracies", "opening", "routing"),
    [
        ((0.9, 0.8, 0.8), "Capsules help here: caps (90.0%) beats cnn (80.0%)", "helped (+10.0"),
        ((0.8, 0.9, 0.9), "Capsules do not help here: cnn (90.0%) beats caps", "hurt (-10.0"),
        ((0.801, 0.8, 0.8), "There is no measurable difference", "made no measurable difference"),
    ],
)
def test_the_verdict_answers_both_questions(accuracies, opening, routing):
    verdict = verdict_for(
        dict(zip(["caps", "flat", "cnn"], accuracies, strict=True)),
        capsules=["caps", "flat"],
        controls={"caps": "flat"},
    )
    assert verdict.startswith(opening)
    assert f"; routing itself {routing}" in verdict
    assert ". " not in verdict


def test_capsules_must_beat_every_cnn_to_help():
    verdict = verdict_for({"caps": 0.901, "weak": 0.5, "strong": 0.9}, capsules=["caps"])
    assert verdict.startswith("caps (90.1%) beats weak (50.0%)")
    assert verdict.endswith("with no measurable difference from strong (90.0%).")


def test_one_run_makes_no_claim_about_capsules_at_large():
    verdict = verdict_for({"caps": 0.9, "cnn": 0.8}, capsules=["caps"], one_run=True)
    assert verdict.startswith("In one training run each, caps (90.0%) beats cnn (80.0%)")
