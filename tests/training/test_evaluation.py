import shutil
from dataclasses import replace

import numpy as np
import pytest

from capsnet import CapsnetError, evaluate
from capsnet.data import load_dataset
from capsnet.data.text_labels import text_targets
from capsnet.training.matching import as_model_targets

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


def test_training_samples_are_left_out_of_data_that_has_changed(run, bars, capsys):
    x, y = np.r_[bars.x, bars.x[:3] + np.float32(0.01)], NAMES[np.r_[bars.y, bars.y[:3]]]
    unseen = np.r_[run.test_indices, 96:99]
    expected = evaluate(run.folder, (x[unseen], y[unseen]))
    assert expected["split"] == "all"
    for model in (run.folder, run.folder / "model.safetensors"):
        assert evaluate(model, (x, y)) == pytest.approx(expected | {"split": "unseen"}, abs=1e-5)
        assert f"Left out {99 - len(unseen)} of 99" in capsys.readouterr().err
    assert evaluate(run.folder, (x, y), split="all")["samples"] == 99
    result = evaluate(run.folder, (np.delete(x, unseen, 0), np.delete(y, unseen)))
    assert (result["split"], result["samples"]) == ("train", 99 - len(unseen))


def test_a_model_apart_from_its_folder_calls_only_its_own_test_samples_a_test(
    run, bars, train, tmp_path, capsys
):
    x, y, tested = bars.x, NAMES[bars.y], run.test_indices
    trained = np.setdiff1d(np.arange(len(x)), tested)[1:]
    alone = shutil.copy(run.folder / "model.safetensors", tmp_path)
    in_another_run = shutil.copy(alone, train("other", epochs=1).folder)

    def splits(train, test):
        return {"train": (x[train], y[train]), "test": (x[test], y[test])}

    for model in (alone, in_another_run, run.predictor):
        for data, expected in [
            ((x, y), "test"),
            ((x[tested], y[tested]), "test"),
            (splits(trained, tested[::-1]), "test"),
            (splits(tested, trained), "unchecked"),
            ((x[1:], y[1:]), "all"),
        ]:
            capsys.readouterr()
            assert evaluate(model, data)["split"] == expected
            assert ("look better than it is" in capsys.readouterr().err) == (expected != "test")
    assert evaluate(run.folder, splits(tested, trained))["split"] == "train"


def matched(task, **columns):
    """Two samples with these columns, as targets of a model with the labels cat and dog."""
    targets = text_targets(columns, task, str)
    dataset = replace(load_dataset((np.eye(2), np.arange(2))), **vars(targets))
    return as_model_targets(["cat", "dog"], dataset, np.arange(2)).tolist()


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_columns_are_matched_by_name_in_any_order_and_case(task):
    assert matched(task, Dog="01", CAT="11") == [[1, 0], [1, 1]]


def test_a_missing_column_is_not_taken_for_an_absent_label():
    assert matched("multi-label", label=["dog", ""]) == [[0, 1], [0, 0]]
    with pytest.raises(CapsnetError, match="none for 'cat'"):
        matched("multi-label", dog="10", bird="00")


def test_targets_with_other_names_keep_their_order():
    assert matched("regression", z="12", a="34") == [[1, 3], [2, 4]]
    with pytest.raises(CapsnetError, match="Expected the targets 'cat', 'dog'"):
        matched("regression", dog="12", kitten="34")


def test_an_unknown_label_is_refused(run, bars):
    with pytest.raises(CapsnetError, match="label '7', which the model was not trained on"):
        evaluate(run.folder, (bars.x[:2], np.array(["NA", "7"])))
