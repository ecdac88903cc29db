"""Train, validation and test splits that leak nothing."""

import numpy as np

from capsnet.data.dataset import SPLITS, Dataset, Split
from capsnet.data.dealing import deal
from capsnet.data.viewpoints import ANGLES
from capsnet.data.wording import some
from capsnet.errors import CapsnetError

_TEST_SHARE = 0.2
_VAL_SHARE = 0.1
_MAX_VAL = 3000
_REGRESSION_STRATA = 10
_MIN_DISTINCT = 5


def make_split(dataset: Dataset, seed: int) -> Split:
    """The data's own split where it has one. What is missing is drawn by `seed`."""
    rng = _generator(seed)
    if dataset.given_split is None:
        rest, test = _hold_out(dataset, np.arange(len(dataset)), _TEST_SHARE, rng)
        return _with_validation(dataset, rest, test, rng)
    check_given_split(dataset)
    train, val, test = (np.flatnonzero(dataset.given_split == name) for name in SPLITS)
    if len(val) and len(test):
        return Split(train, val, test)
    held_out = test if len(test) else val
    if not len(held_out):
        train, held_out = _hold_out(dataset, train, _TEST_SHARE, rng)
    return _with_validation(dataset, train, held_out, rng)


def make_folds(dataset: Dataset, folds: int, seed: int) -> list[Split]:
    """Splits that test each sample once, each with its own validation. Given splits are pooled."""
    if folds < 2:
        raise CapsnetError(f"Expected at least 2 folds, got {folds}.")
    _refuse_novel_viewpoints(dataset)
    rng, everything = _generator(seed), np.arange(len(dataset))
    units = sample_units(dataset, everything)
    if folds > (count := len(np.unique(units))):
        raise CapsnetError(
            f"Cannot make {folds} folds of {count} {_unit_name(dataset)}. Ask for fewer folds."
        )
    parts = deal(_strata(dataset, everything), units, [1] * folds, rng, first_needs_all=False)
    splits = []
    for fold in range(folds):
        rest, test = everything[parts != fold], everything[parts == fold]
        remedy = f"Cross-validation needs each class in at least two {_unit_name(dataset)}."
        _require_seen(dataset, rest, test, "test", remedy)
        splits.append(_with_validation(dataset, rest, test, rng))
    return splits


def check_given_split(dataset: Dataset) -> None:
    """Refuse a given split that has no training samples, hides a class or divides a group."""
    if (given := dataset.given_split) is None:
        return
    train = np.flatnonzero(given == "train")
    if not len(train):
        raise CapsnetError(
            f"Expected a train split in {dataset.name}, got only "
            f"{some(np.unique(given).tolist())}. Add one, or give no splits."
        )
    for name in SPLITS[1:]:
        remedy = "Correct the label, or add training samples of that class."
        _require_seen(dataset, train, np.flatnonzero(given == name), name, remedy)
    if dataset.groups is not None:
        _, first, group = np.unique(dataset.groups, return_index=True, return_inverse=True)
        if len(strays := np.flatnonzero(given != given[first[group]])):
            one, other = first[group[strays[0]]], strays[0]
            raise CapsnetError(
                f"Expected each group in one split, but {dataset.ids[one]!r} ({given[one]}) and "
                f"{dataset.ids[other]!r} ({given[other]}) are in the same group, which would "
                "inflate the scores. Move the group to one split, or give no splits."
            )


def _refuse_novel_viewpoints(dataset: Dataset) -> None:
    if dataset.viewpoints is None:
        return
    for angle in ANGLES:
        if (dataset.viewpoints.familiar(angle) != (dataset.given_split == "test")).all():
            raise CapsnetError(
                f"{dataset.name} is tested on {angle}s that training never shows, and folds "
                "would train on them. Leave out --folds; --seeds repeats the training."
            )


def _generator(seed: int) -> np.random.Generator:
    if seed < 0:
        raise CapsnetError(f"Expected a seed from 0 up, got {seed}.")
    return np.random.default_rng(seed)


def _with_validation(
    dataset: Dataset, rest: np.ndarray, test: np.ndarray, rng: np.random.Generator
) -> Split:
    train, val = _hold_out(dataset, rest, min(_VAL_SHARE, _MAX_VAL / len(rest)), rng)
    if not len(val) or not len(test):
        raise CapsnetError(
            f"{dataset.name} has too few {_unit_name(dataset)} for training, validation and "
            "testing. Expected at least three for each class, and more for many folds."
        )
    return Split(train, val, test)


def _hold_out(
    dataset: Dataset, rows: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Divide `rows` in two, looking at no other sample."""
    strata, units = _strata(dataset, rows), sample_units(dataset, rows)
    classes = dataset.task != "regression"
    parts = deal(strata, units, [1 - share, share], rng, first_needs_all=classes)
    return rows[parts == 0], rows[parts == 1]


def _strata(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The class, the rarest label, or the quantile of the first target."""
    y = dataset.y[rows]
    if y.ndim == 1:
        return y
    if dataset.task == "multi-label":
        return np.where(y.any(1), np.where(y > 0, y.sum(0), np.inf).argmin(1), -1)
    bins = np.clip(len(y) // 20, 1, _REGRESSION_STRATA)
    return y[:, 0].argsort(kind="stable").argsort() * bins // len(y)


def sample_units(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Equal numbers for the samples that must stay together: groups, and exact copies."""
    own = np.arange(len(rows))
    groups = own if dataset.groups is None else dataset.groups[rows]
    _, first, copies = np.unique(dataset.digests[rows], return_index=True, return_inverse=True)
    if len(first) == len(rows):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Where a few values make up a class, as with flags, its copies are no accident.
    _, strata, totals = np.unique(_strata(dataset, rows), return_inverse=True, return_counts=True)
    distinct = np.bincount(np.unique(np.c_[strata, copies], axis=0)[:, 0])
    originals = np.where(
        (distinct < np.minimum(_MIN_DISTINCT, totals / 2))[strata], own, first[copies]
    )
    names, groups = np.unique(groups, return_inverse=True)
    links = coo_array((np.ones(len(rows)), (groups, groups[originals])), (len(names),) * 2)
    joined = connected_components(links, directed=False)[1][groups]
    # Nor is a blank slice that every patient has a reason to make them all one.
    chained = np.bincount(joined).max() > max(len(rows) / 2, 2 * np.bincount(groups).max())
    return groups if chained and dataset.groups is not None else joined


def _unit_name(dataset: Dataset) -> str:
    return "samples" if dataset.groups is None else "groups"


def _require_seen(
    dataset: Dataset, train: np.ndarray, held_out: np.ndarray, name: str, remedy: str
) -> None:
    if dataset.task in ("regression", "unlabelled"):
        return
    y = dataset.y
    if dataset.task == "single-label":
        rows = held_out[~np.isin(y[held_out], y[train])]
        classes = y[rows]
    else:
        found, classes = np.nonzero(y[held_out] * ~y[train].any(0))
        rows = held_out[found]
    if len(rows):
        raise CapsnetError(
            f"The {name} sample {dataset.ids[rows[0]]!r} has the label "
            f"{dataset.labels[classes[0]]!r}, which no training sample has. {remedy}"
        )
