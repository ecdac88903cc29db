"""Statistics as one term for each sample.

The mean of the terms is the statistic, and their spread gives its variance to first order. So it
gets intervals and paired differences in the same way as an accuracy.
"""

import numpy as np


def auc_terms(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """For the chance that a value of `high` exceeds one of `low`. The two come in pairs."""
    above, beneath = _share_under(high, low), 1 - _share_under(low, high)
    return above + beneath - above.mean()


def ratio_terms(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """For the sum of `above` over the sum of `below`."""
    mean = max(below.mean(), np.finfo(np.float32).tiny)
    ratio = above.mean() / mean
    return ratio + (above - ratio * below) / mean


def _share_under(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Ties count as half."""
    ordered = np.sort(others)
    ranks = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return ranks / (2 * len(others))
