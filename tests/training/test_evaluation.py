import numpy as np
import pytest

from capsnet import CapsnetError, evaluate

NAMES = np.array(["007", "NA", "b"])


@pytest.fixture
def run(train, bars):
    return train(data=(bars.x, NAMES[bars.y]), epochs=12, seed=5)


def test_the_training_data_is_scored_on_the_runs_own_test_split(run, bars):
    expected = {"split": "test", "samples": len(run.targets), **run.metrics["test"]}
    for order in (np.arange(len(bars)), np.random.default_rng(0).permutation(len(bars))):
        result = evaluate(run.folder, (bars.x[order], NAMES[bars.y[order]]))
        assert result == pytest.approx(expected, abs=1e-5)
    assert evaluate(run.folder, (bars.x, NAMES[bars.y]), split="all")["samples"] == len(bars)


def test_labels_are_matched_by_value(run, bars):
    for chosen in (bars.y > 0, bars.y == 2):
        result = evaluate(run.predictor, (bars.x[chosen], NAMES[bars.y[chosen]]))
        assert (result["split"], result["samples"]) == ("all", chosen.sum())
        assert result["accuracy"] > 0.9


def test_new_data_with_a_test_split_is_scored_on_that(run, bars):
    x, y = bars.x + np.float32(0.01), NAMES[bars.y]
    result = evaluate(run.folder, {"train": (x[9:], y[9:]), "test": (x[:9], y[:9])})
    assert (result["split"], result["samples"]) == ("test", 9)


def test_an_unknown_label_is_refused(run, bars):
    with pytest.raises(CapsnetError, match="label '7', which the model was not trained on"):
        evaluate(run.folder, (bars.x[:2], np.array(["NA", "7"])))
