"""How a photo becomes a detector's input."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from onnxnms.spec.records import Record, added

LONGEST_SIDE = 16384
Side = Annotated[int, Field(ge=1, le=LONGEST_SIDE)]


class Preprocessing(Record):
    """Resize, order the channels, then compute (pixel - mean) / std on values from 0 to 255.

    `letterbox` keeps the aspect and centres the photo, `pad` keeps it and fills right and below,
    and `stretch` does not keep it.
    """

    resize: Literal["letterbox", "pad", "stretch"] = "letterbox"
    pad_value: int = Field(default=114, ge=0, le=255)
    channel_order: Literal["RGB", "BGR"] = "RGB"
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (255, 255, 255)
    # Read only where the model leaves its input's size open.
    height: Side | None = None
    width: Side | None = None
    interpolation: Literal["bilinear", "bicubic"] = added("bilinear")  # as OpenCV computes them
    # The photo is fitted to an input that is smaller by twice this, so it never touches an edge.
    margin: int = added(0, ge=0, le=64)
