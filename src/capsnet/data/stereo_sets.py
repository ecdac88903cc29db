"""Data sets from the built-in stereo pairs, whole or split by viewpoint."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from capsnet.data.arrays import indexed, matching_layout, plan_decoding
from capsnet.data.builtin import STEREO, Stereo
from capsnet.data.dataset import SPLITS, Dataset
from capsnet.data.decoding import Decoding
from capsnet.data.layout import arrange
from capsnet.data.pixels import WHITE
from capsnet.data.storage import Cache, read_rows
from capsnet.data.targets import array_targets
from capsnet.data.viewpoints import StereoPairs
from capsnet.data.wording import dimensions
from capsnet.errors import CapsnetError
from capsnet.options.data import DataOptions


def load_stereo(name: str, options: DataOptions, decoding: Decoding | None) -> Dataset:
    """A built-in set with known viewpoints. Its instances are its groups."""
    entry = STEREO[name]
    pairs = entry.reader()
    decoding = decoding or _plan(entry, pairs, options)
    x, given = _images(pairs, decoding, name), pairs.given_split
    ids = [indexed(split, index) for split in SPLITS for index in range((given == split).sum())]
    rows, notes = np.arange(len(x)), []
    if decoding.margin:
        notes.append(
            f"Resized to {dimensions(decoding.shape[1:])}, standardised and cropped: at random "
            "in training, centrally otherwise."
        )
    if entry.novel:
        rows = np.flatnonzero(pairs.viewpoints.familiar(entry.novel) != (given == "test"))
        x, ids = read_rows(x, rows), [ids[row] for row in rows]
        notes.append(f"The test split holds only {entry.novel}s that training never shows.")
    targets = array_targets(pairs.y[rows], options.task, ids.__getitem__)
    if targets.task == "single-label":
        targets = replace(targets, labels=[entry.labels[int(label)] for label in targets.labels])
    return Dataset(
        name=name,
        x=x,
        ids=ids,
        decoding=decoding,
        groups=pairs.viewpoints.instance[rows],
        given_split=given[rows],
        viewpoints=pairs.viewpoints[rows],
        notes=notes,
        **vars(targets),
    )


def _plan(entry: Stereo, pairs: StereoPairs, options: DataOptions) -> Decoding:
    margin = 0
    if entry.crop:
        side = options.size or entry.crop
        margin = side // 4
        options = replace(options, size=side + 2 * margin)
    plan = plan_decoding(pairs.shape, options)
    return replace(plan, bit_depth="uint8", white=1.0, standardises=bool(entry.crop), margin=margin)


def _images(pairs: StereoPairs, decoding: Decoding, name: str) -> np.ndarray:
    layout = matching_layout(pairs.shape, decoding, name)
    if decoding.white is None:
        raise CapsnetError(
            f"{name} holds pictures, but the model takes values in the units of its training "
            "arrays. Pass arrays in those units."
        )

    def chunks() -> Iterator[np.ndarray]:
        for chunk in pairs.chunks():
            yield decoding.conform(arrange(chunk, layout), WHITE["uint8"], str)

    cache = Cache(pairs.files[0], pairs.files, decoding.to_json())
    return (cache.read() or (cache.write(chunks, None),))[0]
