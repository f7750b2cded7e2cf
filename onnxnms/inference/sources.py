"""The pictures that a caller names."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from onnxnms.errors import OnnxNmsError
from onnxnms.files import PathLike
from onnxnms.runtime.pictures import Picture, as_picture, list_pictures, read_picture

PictureSource = PathLike | Image.Image | Picture


def load_picture(photo: PictureSource) -> Picture:
    if isinstance(photo, str | os.PathLike):
        return read_picture(photo)
    picture = as_picture(photo) if isinstance(photo, Image.Image) else np.asarray(photo)
    if picture.dtype != np.uint8 or picture.shape[2:] != (3,) or not picture.size:
        raise OnnxNmsError(
            f"a photo is a uint8 array [height, width, 3], not {picture.dtype} "
            f"{list(picture.shape)}; convert it, or give a path or a Pillow image"
        )
    return picture


def find_pictures(sources: Iterable[PathLike]) -> dict[Path, Path]:
    """Each picture that is named or lies in a named folder, with its path within that folder."""
    found: dict[Path, Path] = {}
    for source in map(Path, sources):
        if not source.is_dir():
            found[source] = Path(source.name)
        elif inside := list_pictures(source):
            found |= {path: path.relative_to(source) for path in inside}
        else:
            raise OnnxNmsError(f"there is no picture in {source}; give a folder that holds some")
    return found
