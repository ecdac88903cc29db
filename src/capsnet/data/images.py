"""The one image decoder."""

import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from capsnet.data import limits
from capsnet.data.pixels import WHITE
from capsnet.data.wording import quoted
from capsnet.errors import CapsnetError

# Named, because Pillow would otherwise also try formats that start other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000", "TGA")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_QUARTER_TURNS = (5, 6, 7, 8)
_DRAFT_MARGIN = 4
_LOW_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def probe_image(path: Path) -> tuple[tuple[int, ...], str | None]:
    """From the header alone: the upright shape [C, H, W], and the bit depth if there is one."""
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    with quiet, Image.open(path, formats=_FORMATS) as image:
        width, height = image.size
        limits.require_within(
            width * height, limits.MAX_PIXELS, "pixels", quoted(path), "Shrink it or cut it up."
        )
        # The further frames of a camera's MPO file are previews.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise CapsnetError(
                f"Expected one picture in {quoted(path)}, got several frames. Save each as its "
                "own file, or save the stack as .npy or NIfTI."
            )
        tags = getattr(image, "tag_v2", {})
        planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
        if planar and max(tags.get(ExifTags.Base.BitsPerSample, (8,))) > 8:
            raise CapsnetError(  # which Pillow would misread without a word
                f"{quoted(path)} stores 16-bit colour in separate planes. Save it with "
                "interleaved channels, or as .npy."
            )
        # PNG's own getexif decodes the pixels, and a TIFF's size is upright already.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if orientation in _QUARTER_TURNS and image.format != "TIFF":
            width, height = height, width
        return (1 if _is_grey(image) else 3, height, width), _bit_depth(image)


def read_image(path: Path, side: int) -> tuple[np.ndarray, float | None]:
    """`pixels_of` a file that will be resized so that no side is over `side`."""
    # Given a name, Pillow maps the file, and then scrambles a TIFF that is stored turned.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        # A JPEG decodes much faster at a fraction of its size.
        image.draft(None, (_DRAFT_MARGIN * side,) * 2)
        deep = _is_deep_colour(image)
        pixels, white = pixels_of(image)
    if not deep:
        return pixels, white
    # Pillow keeps the high byte of 16-bit colour. In the other byte order it keeps the low one.
    with Image.open(path, formats=_FORMATS) as image:
        image.tile = [tile._replace(args=_other_byte(tile.args)) for tile in image.tile]
        low, _ = pixels_of(image)
    return pixels.astype(np.uint16) << 8 | low, WHITE["uint16"]


def pixels_of(image: Image.Image) -> tuple[np.ndarray, float | None]:
    """The upright grey or RGB pixels [C, H, W], and their white (None for values in own units)."""
    depth, mode = _bit_depth(image), "L" if _is_grey(image) else "RGB"
    # Pillow inverts a TIFF whose zero is white only up to 8 bits.
    negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        grey = np.asarray(image)[None]
        return ~grey if negative and depth else grey, WHITE.get(depth or "")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode))).transpose(2, 0, 1), WHITE["uint8"]


def _is_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        palette = image.getpalette() or []
        return palette[::3] == palette[1::3] == palette[2::3]
    return image.mode.partition(";")[0] in _GREY_MODES


def _bit_depth(image: Image.Image) -> str | None:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return "uint16"
    if image.mode in ("I", "F"):
        return None
    return "uint16" if _is_deep_colour(image) else "uint8"


def _is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    if not tiles or image.format not in ("PNG", "TIFF") or image.has_transparency_data:
        return False
    arguments = tiles[0].args
    return (arguments if isinstance(arguments, str) else arguments[0]).startswith("RGB;16")


def _other_byte(arguments: str | tuple | None) -> str | tuple:
    if isinstance(arguments, tuple):
        return _other_byte(arguments[0]), *arguments[1:]
    return f"RGB;16{_LOW_BYTE[str(arguments)[-1]]}"
