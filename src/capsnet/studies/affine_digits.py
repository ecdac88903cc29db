"""Digits on a 40x40 canvas: shifted for training, and under affine changes for testing."""

from dataclasses import replace
from functools import partial

import torch

from capsnet.data import Augmentation, Dataset, augment
from capsnet.data.subsets import changed, on_canvas, own_split, part
from capsnet.studies.conditions import affine
from capsnet.studies.lab import Lab

CANVAS, SHIFT = 40, 6
GENERATED = (
    "Affine MNIST is generated here: each digit is turned by up to 20 degrees, sheared by up to "
    "0.2, stretched by 0.8 to 1.2 along each axis, and moved anywhere that keeps its ink inside "
    "the image. It imitates affNIST, and is not that set."
)


def load_shifted(lab: Lab) -> tuple[Dataset, Dataset]:
    """Centred digits, and the same with those of val and test shifted as training shifts them."""
    centred = on_canvas(lab.digits(), CANVAS)
    generator = torch.Generator().manual_seed(0)
    x = changed(centred, lambda x: augment(x, Augmentation(shift=SHIFT), generator)).x
    train = own_split(centred).train
    x[train] = centred.x[train]
    return centred, replace(centred, x=x)


def affine_mnist(centred: Dataset, split: str) -> Dataset:
    change = partial(affine, torch.Generator().manual_seed(0))
    return replace(changed(part(centred, split), change), name="affine MNIST")
