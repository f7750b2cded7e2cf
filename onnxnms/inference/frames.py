"""One picture or one frame of a video, and what was found in it."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from onnxnms.inference.comparison import Comparison
from onnxnms.inference.detections import Detections
from onnxnms.runtime.pictures import Picture


@dataclass(frozen=True, eq=False)
class Frame:
    """It has a picture and detections, or else an error."""

    file: Path
    number: int | None = None  # in a video, from 0
    time: float | None = None  # in a video: seconds from its start
    picture: Picture | None = None
    rate: Fraction | None = None  # of a video: its frames a second
    detections: Detections | None = None
    comparison: Comparison | None = None
    drawing: Path | None = None  # the file that it is drawn into
    error: str | None = None

    def numbered(self, path: Path) -> Path:
        """A name for this frame alone, from one for its file."""
        return path if self.number is None else path.with_stem(f"{path.stem}_{self.number:06}")

    def to_record(self) -> dict[str, Any]:
        """Ready for JSON."""
        record: dict[str, Any] = {"file": str(self.file)}
        if self.number is not None and self.time is not None:
            record |= {"frame": self.number, "time": round(self.time, 6)}
        if (found := self.detections) is None:
            return record | {"error": self.error}
        record |= {
            "width": found.photo_size[1],
            "height": found.photo_size[0],
            "reached_limit": found.reached_limit,
            "exact": found.exact,
            "detections": found.to_records(),
        }
        if pair := self.comparison:
            for detection, saved in zip(record["detections"], pair.saved.tolist(), strict=True):
                detection["saved"] = saved
            record["hard_detections"] = pair.hard.to_records()
        return record | ({"drawing": str(self.drawing)} if self.drawing else {})
