"""Options for redrawing images with a transforming autoencoder."""

from dataclasses import dataclass
from typing import Any

from capsnet.options.training import RunOptions


@dataclass(frozen=True, kw_only=True)
class RedrawOptions(RunOptions):
    """The transformation. With none, images are redrawn as they are."""

    shift: tuple[float, float] | None = None
    """Right and down, in pixels of the model's input. In 3-D: right and up, in object radii."""
    rotate: float | None = None
    """Degrees counter-clockwise, for an affine model."""
    scale: float | None = None
    """A factor, for an affine model."""
    shear: float | None = None
    """How far a point moves right for each pixel below the centre, for an affine model."""
    azimuth: float | None = None
    """Degrees about the viewer's vertical axis, for a 3-D model."""
    elevation: float | None = None
    """Degrees by which the object's top tips towards the viewer, for a 3-D model."""
    brightness: float | None = None
    """Added to the image, where white is 1, for a model trained with --lighting."""
    contrast: float | None = None
    """A factor about the image's mean, for a model trained with --lighting."""

    def amounts(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: given[name] for name in given.keys() - vars(RunOptions()).keys()}
