"""Showing any sample as a flat picture: an image, a slice, or a plot."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from capsnet.data import Decoding
from capsnet.data.pixels import resize, scaled_shape
from capsnet.report.figures import colour
from capsnet.report.results import data_uri, png_uri

LONGEST_SIDE = 160
MOST_VIEWS = 8
PLOT_WIDTH, PLOT_HEIGHT = 400, 240


def plane(x: Tensor) -> Tensor:
    """[1 or 3, H, W] of an image or volume: its middle slice, in colour or its first channel."""
    x = x[:, x.shape[1] // 2] if x.ndim == 4 else x
    return x if len(x) == 3 else x[:1]


@dataclass(frozen=True)
class Painter:
    """Draws samples of one `shape`, with the same black and white for all."""

    shape: tuple[int, ...]
    black: float
    white: float

    @classmethod
    def fit(cls, decoding: Decoding, x: Tensor) -> Self:
        low, high = float(x.min()), float(x.max())
        if decoding.bit_depth == "uint8" and not decoding.standardises:
            low, high = 0.0, 1.0
        return cls(decoding.input_shape, low, high if high > low else low + 1)

    @property
    def is_plot(self) -> bool:
        return len(self.shape) < 3

    def describe(self) -> dict[str, Any]:
        """The picture's size in the input's own positions, and its shape on the page."""
        height, width = (1, self.shape[-1]) if self.is_plot else self.shape[-2:]
        aspect = PLOT_WIDTH / PLOT_HEIGHT if self.is_plot else width / height
        noun = ("input", "signal", "image", "volume")[len(self.shape) - 1]
        return {"width": width, "height": height, "aspect": aspect, "noun": noun}

    def levels(self, x: Tensor) -> Tensor:
        return (x - self.black) / (self.white - self.black)

    def picture(self, x: Tensor) -> str:
        """One decoded sample, as a data URI."""
        if self.is_plot:
            return _plot(x)
        pixels = self.levels(plane(x)).numpy()
        if max(pixels.shape[1:]) > LONGEST_SIDE:
            pixels = resize(pixels, scaled_shape(pixels.shape[1:], LONGEST_SIDE))
        return png_uri(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))

    def views(self, x: Tensor) -> list[dict[str, str]]:
        """Further pictures of a sample that one does not show whole."""
        if x.ndim == 4:
            word, parts = "slice", x.unbind(1)
        elif x.ndim == 3 and len(x) not in (1, 3):
            word, parts = "channel", x.split(1)
        else:
            return []
        chosen = np.unique(np.linspace(0, len(parts) - 1, MOST_VIEWS).round().astype(int))
        return [{"name": f"{word} {i + 1}", "picture": self.picture(parts[i])} for i in chosen]


def _plot(x: Tensor) -> str:
    """A signal's first channels as lines, each in its own band, or a vector as bars."""
    rows = torch.atleast_2d(x)[:MOST_VIEWS].double()
    if x.ndim == 1:
        rows = torch.cat([rows.new_zeros(1, 1), rows], 1)
    low, high = rows.aminmax(dim=1, keepdim=True)
    depths = 0.92 - 0.84 * (rows - low) / (high - low).clamp_min(1e-30)
    depths = ((depths + torch.arange(len(rows))[:, None]) * PLOT_HEIGHT / len(rows)).numpy()
    marks = []
    for index, row in enumerate(depths):
        base, values = row[0], row[x.ndim == 1 :]
        # A long signal keeps its extremes, which plain thinning would drop.
        groups = np.array_split(values, min(len(values), PLOT_WIDTH))
        step = PLOT_WIDTH / len(groups)
        ends = [(step * (i + 0.5), each.min(), each.max()) for i, each in enumerate(groups)]
        if x.ndim == 1:
            path = "".join(f"M{at:.1f} {min(a, base):.0f}V{max(b, base):.0f}" for at, a, b in ends)
        else:
            path = "M" + "L".join(
                f"{at:.1f} {a:.1f}" + f"V{b:.1f}" * int(b > a) for at, a, b in ends
            )
        width = 0.7 * step if x.ndim == 1 else 2
        marks.append(f'<path d="{path}" stroke="{colour(index)}" stroke-width="{width:.1f}"/>')
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {PLOT_WIDTH} {PLOT_HEIGHT}" '
        f'fill="none" stroke-linejoin="round">{"".join(marks)}</svg>'
    )
    return data_uri("image/svg+xml", svg.encode())
