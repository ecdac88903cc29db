"""Data sets: reading, splitting, scaling and augmenting."""

from capsnet.data.augment import Augmentation, augment
from capsnet.data.builtin import list_datasets
from capsnet.data.dataset import Dataset, Label, Split
from capsnet.data.decoding import Decoding
from capsnet.data.duplicates import Duplicates, count_duplicates
from capsnet.data.inputs import read_batches
from capsnet.data.loading import load_dataset
from capsnet.data.scaling import Scaling
from capsnet.data.solids import render_solids
from capsnet.data.splits import make_folds, make_split, sample_units
from capsnet.data.viewpoints import Viewpoints, viewpoint_pose

__all__ = [
    "Augmentation",
    "Dataset",
    "Decoding",
    "Duplicates",
    "Label",
    "Scaling",
    "Split",
    "Viewpoints",
    "augment",
    "count_duplicates",
    "list_datasets",
    "load_dataset",
    "make_folds",
    "make_split",
    "read_batches",
    "render_solids",
    "sample_units",
    "viewpoint_pose",
]
