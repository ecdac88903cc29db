from dataclasses import astuple, replace

import numpy as np
import pytest

from capsnet import CapsnetError
from capsnet.data import count_duplicates, load_dataset, make_folds, make_split


def dataset_of(y, *groups):
    return load_dataset((np.arange(len(y), dtype=float), y, *groups))


def assert_partition(dataset, split):
    parts = astuple(split)
    assert all(map(len, parts)) and sorted(np.concatenate(parts)) == list(range(len(dataset)))
    if dataset.groups is not None:
        assert sum(len(set(dataset.groups[part])) for part in parts) == len(set(dataset.groups))


def test_a_split_is_stratified_and_follows_its_seed():
    dataset = dataset_of(np.repeat([0, 1, 2], [900, 100, 3]))
    split = make_split(dataset, 0)
    assert_partition(dataset, split)
    counts = [np.bincount(dataset.y[part]).tolist() for part in astuple(split)]
    assert np.abs(np.subtract(counts, [[648, 72, 1], [72, 8, 1], [180, 20, 1]])).max() <= 1
    assert [row[2] for row in counts] == [1, 1, 1]
    assert np.array_equal(make_split(dataset, 0).test, split.test)
    assert not np.array_equal(make_split(dataset, 1).test, split.test)


@pytest.mark.parametrize("seed", range(24))
def test_groups_stay_whole_and_each_sample_is_tested_once(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(24, 80)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 12, count)))
    y = [
        groups % 3,
        rng.integers(3, size=len(groups)),
        rng.random((len(groups), 3)) < [0.5, 0.2, 0.1],
        groups + 0.5,
    ][seed % 4]
    dataset, folds = dataset_of(y, groups), int(rng.integers(2, 6))
    splits = make_folds(dataset, folds, seed)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(y)))
    assert all(abs(len(split.test) / len(y) - 1 / folds) < 0.1 for split in splits)
    for split in [*splits, make_split(dataset, seed)]:
        assert_partition(dataset, split)
        assert len(split.train) > 2 * len(split.val)
        if seed % 4 == 0:
            assert all(len(set(y[part])) == 3 for part in astuple(split))


def test_large_groups_do_not_swell_the_test_split():
    groups = np.repeat(np.arange(22), [400, 400] + [10] * 20)
    assert len(make_split(dataset_of(np.arange(1000) % 2, groups), 0).test) <= 200


def test_folds_are_even_with_many_small_classes():
    splits = make_folds(dataset_of(np.arange(600) % 200), 5, 0)
    assert [len(split.test) for split in splits] == [120] * 5


def test_given_splits_are_kept_and_validation_is_modest():
    train, held_out = (np.arange(40000.0), np.arange(40000) % 2), (-np.arange(1.0, 5), [0, 1] * 2)
    for name in ("test", "val"):
        split = make_split(load_dataset({"train": train, name: held_out}), 0)
        assert split.test.tolist() == list(range(40000, 40004))
        assert abs(len(split.val) - 3000) <= 2


def test_test_targets_do_not_influence_validation(rng):
    dataset = dataset_of(rng.random(300))
    dataset = replace(dataset, given_split=np.repeat(["train", "test"], [200, 100]))
    changed = replace(dataset, y=np.r_[dataset.y[:200], dataset.y[200:] + 9])
    assert np.array_equal(make_split(dataset, 0).val, make_split(changed, 0).val)


def test_what_cannot_be_split_is_refused():
    y = np.arange(40) % 2
    with pytest.raises(CapsnetError, match="too few groups"):
        make_split(dataset_of(y, y), 0)
    with pytest.raises(CapsnetError, match="5 folds of 4 groups"):
        make_folds(dataset_of(y, np.arange(40) // 10), 5, 0)
    with pytest.raises(CapsnetError, match=r"'x\[40\]' has the label 2"):
        make_folds(dataset_of(np.r_[y, 2]), 5, 0)


def test_copies_stay_in_one_split():
    x = np.arange(120.0) % 60
    dataset = load_dataset((x, x % 2))
    assert "duplicates of other samples: 60" in dataset.describe()
    for split in [make_split(dataset, 0), *make_folds(dataset, 4, 0)]:
        assert_partition(dataset, split)
        assert not count_duplicates(dataset, split)


def test_data_made_of_few_values_still_splits():
    y = np.arange(200) % 10
    blank_in_every_group = np.where(np.arange(200) % 10 == 0, 0, np.arange(200.0))
    for dataset in (
        load_dataset((y, y)),
        load_dataset((blank_in_every_group, y % 2, np.arange(200) // 10)),
    ):
        assert_partition(dataset, make_split(dataset, 0))


def test_copies_across_given_splits_are_reported():
    parts = {"train": [1.0, 2.0], "val": [2.0, 3.0], "test": [3.0, 1.0]}
    dataset = load_dataset({name: (x, [0, 1]) for name, x in parts.items()})
    found = count_duplicates(dataset, make_split(dataset, 0))
    assert (found.val, found.test) == (1, 2) and found.examples[0] == ("test[0]", "val[1]")
    assert "'test[0]', a copy of 'val[1]'" in found.describe()
