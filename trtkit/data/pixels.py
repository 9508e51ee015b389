"""Decode an image file, whatever its format, depth, colours and rotation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtkit.data.folders import suffix_of, unreadable
from trtkit.tensors import Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Height and width; `None` leaves one open.
Size = tuple[int | None, int | None]

_USUAL = ".jpg .jpeg .jpe .jfif .mpo .png .apng .bmp .gif .tif .tiff .webp .avif .jp2 .j2k .ppm .pgm .pbm .pnm .tga"
_NEED_A_PLUGIN = ".heic .heif .hif .jxl .exr .hdr .dcm .svg"
# Pillow would take most of these for TIFF files, and give their thumbnail.
_CAMERA_RAW = ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2"
# Those that cannot be read are listed too, so that they are reported rather than skipped.
IMAGE_SUFFIXES = frozenset(f"{_USUAL} {_NEED_A_PLUGIN} {_CAMERA_RAW}".split())

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_CONVERT = "Convert it to JPEG or PNG, or move it away"


def read_pixels(file: str, channels: int, size: Size) -> Array:
    """Upright pixels from 0 to 255, as [height, width, channels]. They are floats if the file is deeper than 8 bits."""
    from PIL import Image, ImageOps

    with opened(file) as image:
        if None not in size:
            # JPEG decodes several times faster at a reduced scale. Twice the size leaves enough to resample.
            image.draft(None, (2 * max(filter(None, size)),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        deep = image.mode[0] in "IF"
        image = Image.fromarray(_scaled(image)) if deep else _converted(image, _MODES[channels])
        pixels = np.atleast_3d(np.asarray(image.resize(_width_and_height(image, size), Image.Resampling.BILINEAR)))
    if deep and channels > 1:
        return np.dstack([pixels, pixels, pixels, np.full_like(pixels, 255)][:channels])
    return pixels


def read_encoded(file: str) -> bytes:
    """The file as it is, once it is known to be a sound image."""
    with opened(file) as image:
        image.draft(None, (1, 1))
        image.load()
        return Path(file).read_bytes()


@contextlib.contextmanager
def opened(file: str) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    if suffix_of(file) in _CAMERA_RAW.split():
        raise unreadable(file, "it is a camera's raw file", _CONVERT)
    try:
        with Image.open(file) as image:
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise unreadable(file, error, "Shrink it, or raise PIL.Image.MAX_IMAGE_PIXELS if you trust it") from error
    except UnidentifiedImageError as error:
        if suffix_of(file) in _NEED_A_PLUGIN.split():
            advice = f"{_CONVERT}, or register a Pillow plugin such as pillow-heif"
            raise unreadable(file, "Pillow does not know its format", advice) from error
        raise unreadable(file, "it is damaged, or not an image", "Replace it, or move it away") from error
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise unreadable(file, error, "Replace it, or move it away") from error


def _converted(image: Image, mode: str) -> Image:
    if image.mode not in _MODES.values():  # not every mode converts straight to every other
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image if image.mode == mode else image.convert(mode)


def _scaled(image: Image) -> Array:
    """Pillow's own conversion would clip deep grey at 255."""
    white = 1 if image.mode == "F" else 65535
    pixels = np.asarray(image, np.float32)
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(f"its values run from {pixels.min():g} to {pixels.max():g}, outside 0 to {white}")
    return pixels / np.float32(white / 255) if white > 1 else pixels * np.float32(255)


def _width_and_height(image: Image, size: Size) -> tuple[int, int]:
    """An open side keeps the image's proportions."""
    height, width = size
    scale = height / image.height if height else width / image.width if width else 1
    return width or max(1, round(image.width * scale)), height or max(1, round(image.height * scale))
