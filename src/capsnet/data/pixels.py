"""Bit depths and resizing, for images and volumes alike."""

import numpy as np

from capsnet.data.storage import chunks_of

WHITE = {"uint8": 255.0, "uint16": 65535.0}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def white_level(x: np.ndarray) -> float | None:
    """The value of white in an array of pictures, or None if its values are in other units."""
    if x.dtype.name in WHITE:
        return WHITE[x.dtype.name]
    ranges = np.array([(chunk.min(), chunk.max()) for chunk in chunks_of(x)], float)
    low, high = ranges.min(), ranges.max()
    # Interpolation overshoots a little. Standardised pictures fit neither range.
    if low >= -0.25 and high <= 1.25:
        return 1.0
    if 16 <= high <= 320 and low >= -high / 4:
        return 255.0
    return None


def scaled_shape(spatial: tuple[int, ...], size: int) -> tuple[int, ...]:
    """`spatial` in the same proportions, with `size` as its longer side."""
    return tuple(max(1, round(side * size / max(spatial))) for side in spatial)


def recolour(sample: np.ndarray, channels: int) -> np.ndarray:
    """The grey or RGB picture `sample` [C, H, W] with 1 or 3 `channels`."""
    if len(sample) == channels:
        return sample
    return sample.repeat(3, 0) if channels == 3 else np.einsum("c,chw->hw", _LUMA, sample)[None]


def resize(sample: np.ndarray, spatial: tuple[int, ...]) -> np.ndarray:
    """`sample` [C, *other] stretched to [C, *spatial], linearly and without aliasing."""
    if sample.shape[1:] == spatial:
        return sample
    return np.stack([_resize_channel(channel, spatial) for channel in sample])


def _resize_channel(channel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    from PIL import Image

    if channel.ndim == 1:
        return _resize_channel(channel[None], (1, *shape))[0]
    if channel.ndim == 3:
        slices = resize(channel, shape[1:]).reshape(len(channel), -1)
        return _resize_channel(slices, (shape[0], slices.shape[1])).reshape(shape)
    image = Image.fromarray(np.ascontiguousarray(channel, np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
