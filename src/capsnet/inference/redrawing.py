"""Redrawing users' images under a transformation."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsnet.errors import CapsnetError
from capsnet.inference.model_file import ModelSource, as_predictor
from capsnet.inference.picture_files import file_stem, refuse_existing, write_picture
from capsnet.inference.pose_predictor import PosePredictor
from capsnet.options import parse_options
from capsnet.options.redraw import RedrawOptions


def redraw(model: ModelSource, inputs: Any, **options: Any) -> np.ndarray:
    """`inputs` as a transforming autoencoder draws them after a transformation.

    Returns [N, C, H, W] in 0..1. The options are the fields of `RedrawOptions`.
    """
    return redraw_named(model, inputs, parse_options(RedrawOptions, options))[1]


def redraw_named(
    model: ModelSource, inputs: Any, options: RedrawOptions
) -> tuple[list[str], np.ndarray]:
    predictor = as_predictor(model, options.device)
    if not isinstance(predictor, PosePredictor):
        raise CapsnetError(
            f"Expected a transforming-autoencoder, got {predictor.model.config.name}, which "
            "cannot redraw. Train one with --model transforming-autoencoder."
        )
    drawn = list(predictor.redraw(inputs, options.batch_size, **options.amounts()))
    if not drawn:
        raise CapsnetError("Expected at least one input to redraw, got none.")
    return [name for name, _ in drawn], np.stack([image for _, image in drawn])


def save_pictures(names: list[str], images: np.ndarray, out: Path, overwrite: bool) -> list[Path]:
    """Write PNG files into the folder `out`, or one image as `out` if that names a .png file."""
    suffix = out.suffix.lower()
    if out.is_dir() or not (out.exists() or suffix in Image.registered_extensions()):
        paths = [out / f"{stem}-redrawn.png" for stem in _distinct_stems(names)]
    elif suffix != ".png":
        raise CapsnetError(f"Expected --out to be a folder or a .png file, got {out}.")
    elif len(names) == 1:
        paths = [out]
    else:
        raise CapsnetError(f"{out} can hold one image, got {len(names)}. Pass a folder as --out.")
    refuse_existing(paths, overwrite)
    for path, image in zip(paths, images, strict=True):
        write_picture(path, Image.fromarray((as_picture(image) * 255).round().astype(np.uint8)))
    return paths


def as_picture(image: np.ndarray) -> np.ndarray:
    """[C, H, W] as RGB if it has three channels, and otherwise as its channels side by side."""
    return image.transpose(1, 2, 0) if len(image) == 3 else np.concatenate(image, 1)


def _distinct_stems(names: Iterable[str]) -> list[str]:
    stems = list(map(file_stem, names))
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, start=1)]
