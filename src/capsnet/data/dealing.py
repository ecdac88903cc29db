"""Dealing samples into parts of given shares, stratified, with groups kept whole."""

from collections.abc import Sequence

import numpy as np


def deal(
    strata: np.ndarray,
    groups: np.ndarray,
    shares: Sequence[float],
    rng: np.random.Generator,
    *,
    first_needs_all: bool,
) -> np.ndarray:
    """The part of each sample. Every part gets some of each stratum that has enough to go round.

    With `first_needs_all`, part 0 is sure to hold every stratum. Time is linear in the samples.
    """
    _, strata, totals = np.unique(strata, return_inverse=True, return_counts=True)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    share = np.asarray(shares, float)
    held = np.zeros((len(share), len(totals)))
    parts = np.empty(len(strata), np.int64)

    # Large groups go first, so that small ones can even out what they leave.
    by_group, ends = np.argsort(groups, kind="stable"), sizes.cumsum()
    undealt = np.bincount(np.unique(groups * len(totals) + strata) % len(totals))
    large = np.flatnonzero(sizes > 1)
    for group in large[np.argsort(-sizes[large] * rng.uniform(0.5, 1.5, len(large)))]:
        members = by_group[ends[group] - sizes[group] : ends[group]]
        present, counts = np.unique(strata[members], return_counts=True)
        fullness = (held[:, present] + counts / 2) @ (counts / totals[present] ** 2) / share
        lacking = held[:, present] == 0
        last_chance = (lacking & (undealt[present] <= lacking.sum(0))).any(1)
        part = np.lexsort((held.sum(1) / share, fullness, ~last_chance))[0]
        if first_needs_all and lacking[0].any():
            part = 0
        undealt[present] -= 1
        parts[members] = part
        held[part, present] += counts

    alone = rng.permutation(np.flatnonzero(sizes[groups] == 1))
    alone = alone[np.argsort(strata[alone], kind="stable")]
    boundaries = np.bincount(strata[alone], minlength=len(totals)).cumsum()[:-1]
    for stratum, members in enumerate(np.split(alone, boundaries)):
        # Each sample goes to the part that is then emptiest for its share.
        order = np.argsort(held.sum(1) / share, kind="stable")
        if first_needs_all:
            order = np.r_[0, order[order != 0]]
        fullness = (held[order, stratum, None] + np.arange(len(members))) / share[order, None]
        seats = np.argsort(fullness, axis=None, kind="stable")[: len(members)]
        parts[members] = order[seats // max(1, len(members))]
        held[:, stratum] += np.bincount(parts[members], minlength=len(share))
    return parts
