"""Inputs as they were before they were resized for a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from capsnet.data.archives import open_npy
from capsnet.data.arrays import matching_layout
from capsnet.data.decoding import Decoding
from capsnet.data.images import pixels_of, probe_image, read_image
from capsnet.data.inputs import Original
from capsnet.data.layout import arranged_shape
from capsnet.data.pixels import resize
from capsnet.data.sample_files import IMAGE, kind_of


def original_size(original: Original, decoding: Decoding) -> tuple[int, ...]:
    """The height and width of an input that has been decoded as an image."""
    if isinstance(original, Image.Image):
        return pixels_of(original)[0].shape[1:]
    if isinstance(original, Path):
        if _is_image(original):
            return probe_image(original)[0][1:]
        original = open_npy(original).shape
    return arranged_shape(original, matching_layout(original, decoding, "input"))[1:]


def in_original_pixels(
    frames: np.ndarray, originals: Sequence[Original], decoding: Decoding
) -> np.ndarray:
    """`frames` [N, 4] that were found in decoded samples, with their resizing undone."""
    sizes = np.array([original_size(each, decoding) for each in originals])
    stretch = (sizes / decoding.shape[1:])[:, ::-1]
    position = (frames[:, :2] + decoding.margin + 0.5) * stretch - 0.5
    radians = np.radians(frames[:, 2])
    # It is the line from an object's foot to its top that keeps its meaning when stretched.
    angle = np.arctan2(np.sin(radians) * stretch[:, 0], np.cos(radians) * stretch[:, 1])
    return np.c_[position, np.degrees(angle), frames[:, 3]].astype(np.float32)


def original_picture(original: Original, sample: np.ndarray, decoding: Decoding) -> Image.Image:
    """An input at its own size, in 8 bits. An array is redrawn from its decoded `sample`."""
    size = original_size(original, decoding)
    if isinstance(original, Image.Image):
        pixels, white = pixels_of(original)
    elif isinstance(original, Path) and _is_image(original):
        pixels, white = read_image(original, max(size))
    else:
        margins = [(0, 0), *[(decoding.margin,) * 2] * 2]
        pixels, white = resize(np.pad(sample, margins, "edge"), size), None
        if decoding.bit_depth == "uint8" and not decoding.standardises:
            pixels, white = pixels * 255, 255
    if len(pixels) != 3:
        pixels = pixels.mean(0, keepdims=True)
    if white != 255:  # Deep images seldom fill their range.
        pixels = (pixels - float(pixels.min())) * (255 / (float(np.ptp(pixels)) or 1))
    pixels = pixels.round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def _is_image(path: Path) -> bool:
    return (kind_of(path.name) or IMAGE) == IMAGE
