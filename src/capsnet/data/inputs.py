"""Unlabelled inputs for prediction, decoded one at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from capsnet.data.arrays import as_array, decode_array, indexed, matching_layout
from capsnet.data.decoding import Decoding


def decode_inputs(inputs: Any, decoding: Decoding) -> Iterator[tuple[str, np.ndarray]]:
    x = as_array(inputs, "input")
    name = partial(indexed, "input")
    chunks = decode_array(
        x, decoding, matching_layout(x.shape[1:], decoding, "input"), "input", name
    )
    return ((name(index), sample) for index, sample in enumerate(chain.from_iterable(chunks)))
