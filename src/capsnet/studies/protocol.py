"""The splits and seeds that every model of a comparison gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capsnet.data import Dataset, Split, make_folds, make_split, sample_units
from capsnet.errors import CapsnetError
from capsnet.options.compare import CompareOptions

SMALL_SET = 2000
FOLDS = 5
MEDIUM_SET = 10_000
SEEDS = 3
ONE_RUN_SETS = ("mnist-5k",)
"""A first look, which has to finish in minutes."""


@dataclass(frozen=True)
class Protocol:
    dataset: Dataset
    splits: list[Split]
    seeds: int
    first_seed: int

    @property
    def runs(self) -> int:
        """For each model."""
        return self.seeds * len(self.splits)

    def run_seed(self, repeat: int, fold: int) -> int:
        """Each fold has a seed of its own, so that the folds also show the spread between runs."""
        return self.first_seed + repeat * len(self.splits) + fold

    @cached_property
    def tested(self) -> np.ndarray:
        """The test samples, fold after fold."""
        return np.concatenate([split.test for split in self.splits])

    @cached_property
    def group_of_tested(self) -> np.ndarray:
        """The units to resample. Exact copies tell no more than one sample, so they are a group."""
        return sample_units(self.dataset, self.tested)

    @cached_property
    def fold_of_tested(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.splits)), [len(split.test) for split in self.splits])


def choose_protocol(dataset: Dataset, options: CompareOptions) -> Protocol:
    if options.folds is None:
        splits = _default_splits(dataset, options.seed)
    elif options.folds == 1:
        splits = [make_split(dataset, options.seed)]
    else:
        splits = make_folds(dataset, options.folds, options.seed)
    repeats = len(splits) == 1 and len(dataset) <= MEDIUM_SET and dataset.name not in ONE_RUN_SETS
    seeds = options.seeds or (SEEDS if repeats else 1)
    return Protocol(dataset, splits, int(seeds), int(options.seed))


def _default_splits(dataset: Dataset, seed: int) -> list[Split]:
    # A given test split may keep patients or sites apart in ways that the data does not show.
    given = dataset.given_split is not None and (dataset.given_split != "train").any()
    if given or len(dataset) > SMALL_SET:
        return [make_split(dataset, seed)]
    try:
        return make_folds(dataset, FOLDS, seed)
    except CapsnetError as error:
        raise CapsnetError(
            f"{error} A small set gets {FOLDS} folds by default; --folds 1 makes a single split."
        ) from error
