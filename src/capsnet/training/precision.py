"""Where training may multiply in bfloat16."""

import numpy as np
import torch

from capsnet.data.storage import read_rows, spans
from capsnet.inference.devices import has_bfloat16
from capsnet.models import Model, Recipe

BFLOAT16_LEVELS = 2**8


def uses_bfloat16(
    model: Model, recipe: Recipe, device: torch.device, x: np.ndarray, train: np.ndarray
) -> bool:
    """For training on the rows `train` of the samples `x`."""
    # On the CPU, PyTorch 2.13's bfloat16 Conv3d gets wrong weight gradients at a depth of 2.
    if device.type == "cpu" and len(model.config.input_shape) == 4:
        return False
    wanted = recipe.bfloat16 or (device.type == "cuda" and model.bfloat16_on_gpu)
    return wanted and has_bfloat16(device) and not _has_finer_detail(x, train)


def _has_finer_detail(x: np.ndarray, rows: np.ndarray) -> bool:
    """Whether bfloat16 would merge values, and so hide a faint peak on a large baseline."""
    if x.dtype.itemsize == 1:
        return False
    stride = len(list(spans(len(rows), x.shape[1:])))
    spread = read_rows(x, np.sort(rows)[::stride]).astype(np.float32, copy=False)
    levels = map(np.unique, spread.swapaxes(0, 1))
    steps = (np.diff(each.astype(np.float64)) for each in levels if len(each) > 1)
    return any(each.sum() > BFLOAT16_LEVELS * each.min() for each in steps)
