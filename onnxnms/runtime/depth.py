"""Bringing a picture with more than 8 bits a channel down to 8.

Cameras of 10 or 12 bits often store their values unscaled in 16. Taken for 16 bits, such a picture
is nearly black, so its true depth is looked for in the file.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from onnxnms.errors import warn

FULL_WHITE = 2**16 - 1
DARK = 2**12 - 1  # a picture with no value above this may have fewer bits than it is stored in
# For each of Pillow's ways to read the high byte of 16-bit colours, the way to read the low one.
_LOW_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def eight_bits(image: Image.Image, path: str) -> Image.Image:
    """The same picture with 8 bits a channel. `path` is its file, or empty."""
    packing, _, bits = _raw_mode(image).partition(";")
    if image.mode == "F":
        levels, white = np.asarray(image), 1
    elif image.mode.startswith("I"):  # Pillow's own conversion would clip these at 255
        levels = np.asarray(image)
        white = _white(image, path, int(levels.max()))
    elif path and bits in _LOW_BYTE and packing in ("RGB", "RGBA", "RGBX", "LA"):
        levels = np.asarray(image).astype(np.uint16) << 8
        if levels[..., :3].max() > DARK and not _stated_whites(image, path):
            return image
        levels |= _low_bytes(path, packing, bits)
        white = _white(image, path, int(levels[..., :3].max()))
        if levels.max() > white:  # only the alpha has all 16 bits
            levels[..., 3] = levels[..., 3] * (white / FULL_WHITE)
    else:
        return image
    if not ((levels >= 0) & (levels <= white)).all():
        raise ValueError(f"its values lie outside 0 to {white}; save it with 8 or 16 bits")
    scaled = Image.fromarray(np.rint(levels * np.float32(255 / white)).astype(np.uint8))
    if orientation := image.getexif().get(ExifTags.Base.Orientation):
        scaled.getexif()[ExifTags.Base.Orientation] = orientation
    return scaled


def _white(image: Image.Image, path: str, brightest: int) -> int:
    # Values above a stated depth have been scaled up already, as PNG asks.
    if stated := [white for white in _stated_whites(image, path) if white >= brightest]:
        return min(stated)
    if 0 < brightest <= DARK:
        warn(
            f"{path or 'the picture'} has 16 bits but no value above {DARK:,}, so it is nearly "
            "black; if it comes from a camera with fewer bits, scale it to 8 or 16"
        )
    return FULL_WHITE


def _stated_whites(image: Image.Image, path: str) -> list[int]:
    """Those below 16 bits. Pillow itself applies the depths that PPM and JPEG 2000 state."""
    whites = []
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        tags, names = image.tag_v2, ExifTags.Base
        whites = [2 ** max(tags[names.BitsPerSample]) - 1]
        whites += [
            np.max(tags.get(tag, 0)) for tag in (names.MaxSampleValue, names.SMaxSampleValue)
        ]
    elif image.format == "PNG" and path:
        whites = [2 ** _significant_bits(path) - 1]
    return [int(white) for white in whites if 1 <= white < FULL_WHITE]


def _significant_bits(path: str) -> int:
    """What a PNG's sBIT chunk says, which Pillow passes over."""
    with Path(path).open("rb") as file:
        file.seek(8)  # past the signature
        chunks = PngImagePlugin.ChunkStream(file)
        while (chunk := chunks.read())[0] not in (b"IDAT", b"IEND"):
            kind, start, length = chunk
            if kind == b"sBIT":
                return max(file.read(min(length, 3)), default=16)
            file.seek(start + length + 4)  # past the checksum
    return 16


def _low_bytes(path: str, packing: str, bits: str) -> NDArray[np.uint8]:
    """Pillow keeps only the high byte of a colour, so the file is read again for the low one."""
    # Grey with alpha has no such mode, but its four bytes can be read as if they were colours.
    mode = "RGBA" if packing == "LA" else f"{packing};{_LOW_BYTE[bits]}"
    with Image.open(path) as again:
        again.tile = [
            part._replace(args=(mode, *part.args[1:]) if isinstance(part.args, tuple) else mode)
            for part in again.tile
        ]
        low = np.asarray(again)
    return low[..., [1, 1, 1, 3]] if packing == "LA" else low


def _raw_mode(image: Image.Image) -> str:
    """How Pillow will unpack a file's pixels, such as "RGB;16B". It forgets that once it has."""
    parts = getattr(image, "tile", None)
    arguments = parts[0].args if parts else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)
