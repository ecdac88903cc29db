"""The statistics and the bookkeeping that studies share."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from capsnet import CapsnetError
from capsnet.data import load_dataset
from capsnet.options.study import StudyOptions
from capsnet.studies import equal_footing
from capsnet.studies.conditions import affine, swap_quadrants
from capsnet.studies.evidence import ACCURACY, ERROR, Evidence
from capsnet.studies.lab import Lab
from capsnet.studies.pose_maps import predict_change
from capsnet.studies.records import Record
from capsnet.studies.sample_terms import auc_terms, ratio_terms


@pytest.fixture
def lab(tmp_path):
    return Lab(StudyOptions(device="cpu", quiet=True), tmp_path)


@pytest.fixture(scope="module")
def noise():
    images = np.random.default_rng(0).integers(256, size=(400, 8, 8), dtype=np.uint8)
    return load_dataset((images, np.arange(400) % 4))


@pytest.mark.parametrize("metric", [ACCURACY, ERROR])
@pytest.mark.parametrize(
    ("mistakes", "outcome", "words"),
    [(20, "holds", "holds"), (98, "unproven", "could be anything from -"), (300, "fails", "fails")],
)
def test_the_verdict_follows_the_measurement(metric, mistakes, outcome, words):
    wrong = {"ours": np.arange(1000) < mistakes, "theirs": np.arange(1000) >= 900}
    found = Evidence()
    found.measure(metric, {name: [x if metric is ERROR else ~x] for name, x in wrong.items()})
    found.claim("ours wins", "ours", "theirs", metric, headline=True)
    found.claim("an aside is true", "theirs", "ours", metric)
    verdict = found.results("Title", [])["verdict"]
    assert found.claims[0]["outcome"] == outcome
    assert words in verdict and "aside" not in verdict
    assert ("against 10.00%" if metric is ERROR else "against 90.00%") in verdict


@pytest.mark.parametrize("seeds", [1, 2])
def test_the_notes_speak_only_of_seeds_and_claims_that_exist(seeds):
    found = Evidence()
    found.measure(ERROR, {name: [np.arange(100) < 9] * seeds for name in ("ours", "theirs")})
    notes = " ".join(found.results("Title", [])["notes"])
    assert ("spread between seeds" in notes) == (seeds > 1) and "claims" not in notes
    found.claim("ours wins", "ours", "theirs", ERROR)
    assert "claims were fixed" in " ".join(found.results("Title", [])["notes"])


@pytest.mark.parametrize(
    ("metric", "outcomes"), [(ERROR, ("missed", "met")), (ACCURACY, ("met", "missed"))]
)
def test_a_record_is_judged_against_its_target(tmp_path, noise, metric, outcomes):
    for target, outcome in zip((0.01, 0.99), outcomes, strict=True):
        lab = Lab(StudyOptions(device="cpu", quiet=True), tmp_path)
        record = Record(
            title="", model="cnn", epochs=(1, 1, 1), metric=metric, target=target, published={}
        )
        assert f" is {outcome}: " in record.attempt(lab, lab.load(noise))["verdict"]


def test_an_error_has_the_mirrored_interval_of_its_accuracy_even_at_zero():
    found, wrong = Evidence(), {"some": [np.arange(200) < 9], "none": [np.zeros(200, bool)]}
    found.measure(ERROR, wrong)
    found.measure(ACCURACY, {name: ~np.array(x) for name, x in wrong.items()})
    for error, accuracy in zip(found.rows[:2], found.rows[2:], strict=True):
        assert error["high"] == pytest.approx(1 - accuracy["low"], abs=1e-4)
        assert error["high"] > 0.01


def test_whole_groups_are_resampled():
    found, right = Evidence(), {"model": [np.arange(400) < 200]}
    found.measure(ACCURACY, right, "samples")
    found.measure(ACCURACY, right, "objects", groups=np.arange(400) // 40)
    samples, objects = (row["high"] - row["low"] for row in found.rows)
    assert objects > 4 * samples


def test_sample_terms_have_the_statistic_as_their_mean_and_its_spread():
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        high, low = rng.normal((1, 0), size=(100, 2)).round(1).T
        found.append((auc_terms(high, low), ratio_terms(low**2, high**2)))
    terms = np.array(found)
    auc = roc_auc_score(np.arange(200) < 100, np.r_[high, low])
    assert terms[-1].mean(1) == pytest.approx([auc, (low**2).sum() / (high**2).sum()])
    assert terms.std(2).mean(0) / 10 == pytest.approx(terms.mean(2).std(0), rel=0.15)


@pytest.mark.parametrize(
    ("target", "weights"),
    [(0.99, [1, 0, 0]), (0.9, [1, 0, 0]), (0.75, [0, 0.75, 0.25]), (0.1, [0, 0, 1])],
)
def test_runs_are_mixed_to_meet_a_target(target, weights):
    assert equal_footing.interpolate(np.array([0.9, 0.8, 0.6]), target) == pytest.approx(weights)


def test_the_stronger_model_is_trained_ever_less_until_it_matches(lab):
    y = np.arange(300) % 2
    x = np.random.default_rng(0).normal(size=(300, 6)) + 3 * y[:, None]
    data, calls = lab.load((x, y)), []

    def declare(names, shorter=1):
        calls.append(names)
        return lab.declare(data, names, epochs=4, seeds=1, shorter=shorter)

    models = declare(["cnn:width=2", "cnn:width=3"])
    lab.fit()
    matched = equal_footing.match(lab, models, tuple(models), declare, ceiling=0.8)["matched"]
    validation = lab.load(data, test=0, train=0)
    for model in matched.values():
        assert len(model.runs) > 1
        assert model.right(validation).mean() == pytest.approx(0.8)
    assert [len(model["runs"]) for model in lab.describe_models()] == [1, 1]


def test_a_linear_change_is_predicted_and_noise_is_not():
    rng = np.random.default_rng(0)
    before, y, fitted = rng.normal(size=(600, 4)), np.arange(600) % 2, np.arange(600) < 400
    turned = before[:, ::-1] * np.where(y, 1, -1)[:, None]
    assert predict_change(before, turned, y, fitted)[0].mean() > 0.99
    predicted, size = predict_change(before, before + 0.1 * rng.normal(size=(600, 4)), y, fitted)
    assert abs(predicted.mean()) < 0.05
    assert size.mean() == pytest.approx(0.1**2 / 2, rel=0.2)


def test_small_draws_are_balanced_nested_and_the_same_for_each_model(lab, noise):
    data = lab.load(noise)
    for samples in (20, 100):
        lab.declare(data, ["cnn", "cnn-small"], seeds=2, samples=samples, tag=str(samples))
    few, other_seed, other_model, _, many, *_ = (job.split for job in lab.jobs)
    assert np.bincount(data.y[few.train]).tolist() == [5] * 4
    assert set(few.train) == set(other_model.train) != set(other_seed.train)
    assert set(few.train) < set(many.train) and (len(few.val), len(many.val)) == (4, 10)
    assert len({job.out for job in lab.jobs}) == 8


def test_one_run_can_be_trained_at_once_and_takes_no_more_seeds(lab, noise, tmp_path):
    predictor = lab.train("one", "A CNN", noise, 0.01, model="cnn-small")
    assert predictor.model.config.name == "cnn-small"
    with pytest.raises(CapsnetError, match="another --seed"):
        Lab(StudyOptions(seeds=3), tmp_path).declare_one("one", "A CNN", noise)


def test_affine_changes_keep_the_ink_inside_and_use_the_room():
    x = torch.zeros(300, 1, 40, 40)
    x[..., 10:30, 14:26] = 1
    moved = affine(torch.Generator().manual_seed(0), x)
    ink = moved.sum((1, 2, 3)) / x[0].sum()
    assert 0.62 < ink.min() < 0.75 and 1.3 < ink.max() < 1.46
    across = (moved.sum(2)[:, 0] * torch.arange(40)).sum(1) / moved.sum((1, 2, 3))
    assert across.min() < 10 and across.max() > 29


def test_quadrants_trade_places_inside_the_box_only():
    x = torch.arange(16.0).view(1, 1, 4, 4)
    expected = [[0, 1, 2, 3], [4, 10, 9, 7], [8, 6, 5, 11], [12, 13, 14, 15]]
    assert swap_quadrants(2, x)[0, 0].tolist() == expected
