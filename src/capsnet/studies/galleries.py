"""Pictures for a study's report."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Dataset
from capsnet.inference import Predictor
from capsnet.inference.redrawing import as_picture
from capsnet.report import png_uri
from capsnet.studies.trained import batches

SHOWN = 10


def strip(name: str, images: Iterable[Tensor]) -> dict[str, Any]:
    return {"name": name, "images": [png_uri(as_picture(each.cpu().numpy())) for each in images]}


def gallery(title: str, caption: str, strips: Mapping[str, Tensor]) -> dict[str, Any]:
    """A row of images [C, H, W] for each name."""
    rows = [strip(name, images) for name, images in strips.items()]
    return {"title": title, "caption": caption, "strips": rows}


def spread_rows(samples: int, count: int = SHOWN) -> np.ndarray:
    """Positions at even steps, so that no example is picked by its looks."""
    return np.linspace(0, samples - 1, count).astype(int)


def examples(dataset: Dataset) -> Tensor:
    return dataset.batch(spread_rows(len(dataset)))


@torch.no_grad()
def redrawn(predictor: Predictor, x: Tensor, labels: Tensor | None = None) -> Tensor:
    """What the decoder draws for `x`, from the capsules `labels` or else from the longest."""
    inputs = batches(predictor, x)
    chosen = [None] * len(inputs) if labels is None else labels.split(predictor.batch_size)
    drawn = [
        predictor.model(batch, None if y is None else y.to(batch.device)).reconstruction
        for batch, y in zip(inputs, chosen, strict=True)
    ]
    return predictor.scaling.invert(torch.cat(drawn).cpu())
