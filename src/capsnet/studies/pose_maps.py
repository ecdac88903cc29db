"""How predictably a classifier's representation changes when its input does."""

import numpy as np
import torch
from torch import Tensor, nn

from capsnet.inference import Predictor
from capsnet.studies.sample_terms import ratio_terms
from capsnet.studies.trained import batches

PENALTIES = np.logspace(-2, 5, 8)
SMALLEST_SPREAD = 0.1
"""As a share of the mean spread, so that an idle feature's noise is not blown up."""


@torch.no_grad()
def represent(predictor: Predictor, x: Tensor, y: np.ndarray) -> np.ndarray:
    """[N, D]: the pose of each true class's capsule, or what a CNN's last layer reads."""
    model, features = predictor.model, []
    layers = [each for each in model.modules() if isinstance(each, nn.Linear)][-1:]
    hooks = [each.register_forward_pre_hook(lambda _, x: features.append(x[0])) for each in layers]
    poses = [model(batch).poses for batch in batches(predictor, x)]
    for hook in hooks:
        hook.remove()
    chosen = torch.cat(features) if poses[0] is None else torch.cat(poses)[np.arange(len(y)), y]
    return chosen.cpu().double().numpy()


def predict_change(
    before: np.ndarray, after: np.ndarray, y: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a linear map for each class on the samples `fitted`, and try it on the others.

    Returns their terms for two ratios of squared lengths: the share of the change that the map
    predicts, and the size of the change against the differences between a class's images.
    """
    from sklearn.linear_model import RidgeCV  # Slow, and `capsnet list` imports every study.

    missed, size, usual = np.zeros((3, len(y)))
    for label in np.unique(y[~fitted]):
        known, new = fitted & (y == label), ~fitted & (y == label)
        spread = np.r_[before[known], after[known]].std(0)
        spread = spread.clip(max(SMALLEST_SPREAD * spread.mean(), np.finfo(np.float32).tiny))
        start, change = (before - before[known].mean(0)) / spread, (after - before) / spread
        guess = RidgeCV(PENALTIES).fit(start[known], change[known]).predict(start[new])
        missed[new] = np.square(change[new] - guess).sum(1)
        size[new] = np.square(change[new]).sum(1)
        usual[new] = 2 * np.square(start[new]).sum(1)
    missed, size, usual = (each[~fitted] for each in (missed, size, usual))
    return 1 - ratio_terms(missed, size), ratio_terms(size, usual)
