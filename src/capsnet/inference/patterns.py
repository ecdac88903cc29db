"""Made-up inputs, for trying a model whose data is not at hand."""

import numpy as np
import torch

from capsnet.data.layout import disarrange
from capsnet.data.pixels import WHITE, resize
from capsnet.inference.predictor import Predictor

BLOBS = 7
"""How many independent values lie along each axis."""


def random_patterns(predictor: Predictor, count: int) -> np.ndarray:
    """Smooth blobs on the scale of the training data, as a raw array. Always the same ones."""
    decoding = predictor.decoding
    channels, *spatial = decoding.shape
    coarse = np.random.default_rng(0).random((count, channels, *(min(n, BLOBS) for n in spatial)))
    blobs = np.stack([resize(each, tuple(spatial)) for each in coarse])
    x = predictor.scaling.invert(torch.from_numpy(2 * blobs - 1).relu().float()).numpy()
    if decoding.bit_depth:
        x = (x.clip(0, 1) * WHITE[decoding.bit_depth]).round().astype(decoding.bit_depth)
    return np.ascontiguousarray(disarrange(x, decoding.layout))
