"""Reading a picture as it looks in a viewer: upright, in colour, 8 bits a channel."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from onnxnms.errors import OnnxNmsError
from onnxnms.runtime.depth import eight_bits

Picture = NDArray[np.uint8]  # [H, W, 3], RGB

MOST_PIXELS = 160_000_000
# Pillow knows more formats, but reads some by starting other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".ppm", ".pgm", ".avif", ".jp2"}
)


def read_picture(path: str | PathLike[str]) -> Picture:
    # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that is turned.
    with _explained(str(path)), Path(path).open("rb") as file:
        return as_picture(Image.open(file, formats=_FORMATS), str(path))


def as_picture(image: Image.Image, path: str = "") -> Picture:
    """Turn a picture upright and lay what is transparent on white. `path` is its file, if any."""
    name = path or "the picture"
    check_size(image.height, image.width, name)
    with _explained(name):
        image = ImageOps.exif_transpose(eight_bits(image, path))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.asarray(image.convert("RGB"))


def check_size(height: int, width: int, name: str) -> None:
    if not height * width:
        raise OnnxNmsError(f"{name} is empty, with {width} × {height} pixels; check its source")
    if height * width > MOST_PIXELS:
        raise _too_large(name)


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and below it, in order. Hidden files and folders are left out."""
    return [path for path in visible_files(folder) if path.suffix.lower() in SUFFIXES]


def visible_files(folder: Path) -> list[Path]:
    """In natural order, in which frame2 comes before frame10."""
    files = (
        path
        for path in folder.rglob("*")
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
    return sorted(files, key=lambda path: ([_words_and_numbers(p) for p in path.parts], path))


def _words_and_numbers(name: str) -> list[str | int]:
    pieces = re.split(r"(\d+)", name.casefold())  # every second one is a number
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # Pillow remarks on size and on odd EXIF entries.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except UnidentifiedImageError:
        raise OnnxNmsError(f"{name} is not a picture; give a JPEG, PNG, TIFF or the like") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OnnxNmsError(f"cannot read {name}: {reason}") from None


def _too_large(name: str) -> OnnxNmsError:
    return OnnxNmsError(f"{name} has more than {MOST_PIXELS:,} pixels; scale it down or cut it up")
