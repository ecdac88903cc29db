"""The one way in for every kind of data."""

from typing import Any

from capsnet.data.array_sets import load_built_in, load_python
from capsnet.data.builtin import BUILT_IN
from capsnet.data.dataset import Dataset
from capsnet.data.decoding import Decoding
from capsnet.options.data import DataOptions


def load_dataset(
    source: Any,
    options: DataOptions = DataOptions(),  # noqa: B008 (it is frozen)
    *,
    decoding: Decoding | None = None,
    default_size: int | None = None,
) -> Dataset:
    """Read and check a data set. `default_size` is the longer side for image files."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str) and source in BUILT_IN:
        return load_built_in(source, options, decoding)
    return load_python(source, options, decoding)
