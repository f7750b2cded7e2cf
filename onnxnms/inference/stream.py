"""Going through pictures and videos, with one frame in memory at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path

from PIL import Image
from pydantic import Field

from onnxnms.errors import OnnxNmsError, notify, require
from onnxnms.files import PathLike, replacing
from onnxnms.inference import drawing
from onnxnms.inference.destinations import Paths, drawing_paths, label_paths
from onnxnms.inference.frames import Frame
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.video import USUAL_RATE, VideoReader, VideoWriter, is_video
from onnxnms.runtime.pictures import read_picture
from onnxnms.spec.records import Record


class _Pace(Record):
    fps: float | None = Field(ge=0.01, le=1000)


class Stream:
    """Its frames are read, searched, drawn and labelled as a loop asks for them."""

    def __init__(
        self,
        pipeline: Pipeline,
        sources: Paths,
        output: PathLike | None,
        yolo: PathLike | None,
        compare: bool,
        fps: float | None,
    ) -> None:
        self._pipeline, self._sources, self._compare = pipeline, sources, compare
        fps = _Pace.checked({"fps": fps}).fps
        self._rate = USUAL_RATE if fps is None else Fraction(fps).limit_denominator(1001)
        if any(map(is_video, sources)):
            require("av", "video")
        self._drawings = {} if output is None else drawing_paths(Path(output), sources)
        self._labels = {} if yolo is None else label_paths(Path(yolo), sources)
        if fps and not any(is_video(to) > is_video(path) for path, to in self._drawings.items()):
            notify("fps has no effect: it is for pictures that are drawn into a video")

    def __length_hint__(self) -> int:
        """How many frames the files say they have, or 0 if one does not say."""
        counts = [_stated_count(path) if is_video(path) else 1 for path in self._sources]
        return sum(counts) if all(counts) else 0

    def __iter__(self) -> Iterator[Frame]:
        for target, paths in groupby(self._sources, self._drawings.get):
            frames = (self._searched(frame) for path in paths for frame in self._read(path))
            if target is None:
                yield from frames
            elif is_video(target):
                yield from self._drawn_in_video(frames, target)
            else:
                yield from (_drawn_in_picture(frame, target) for frame in frames)

    def _read(self, path: Path) -> Iterator[Frame]:
        try:
            if is_video(path):
                with closing(VideoReader(path, self._pipeline.loaded.threads)) as video:
                    yield from video.frames()
            else:
                yield Frame(path, picture=read_picture(path))
        except OnnxNmsError as error:
            yield Frame(path, error=str(error))

    def _searched(self, frame: Frame) -> Frame:
        pipeline, picture = self._pipeline, frame.picture
        if picture is None:
            return frame
        try:
            pipeline.loaded.views_of(picture)
        except OnnxNmsError as error:  # this picture's fault, so the others go on
            return replace(frame, picture=None, error=f"{frame.file}: {error}")
        pair = pipeline.compare(picture) if self._compare else None
        found = pair.soft if pair else pipeline.detect(picture, [pipeline.loaded.options])[0]
        if self._labels:
            with replacing(frame.numbered(self._labels[frame.file])) as temporary:
                temporary.write_text(found.to_yolo(), "ascii")
        return replace(frame, detections=found, comparison=pair)

    def _drawn_in_video(self, frames: Iterable[Frame], target: Path) -> Iterator[Frame]:
        with VideoWriter(target, self._pipeline.loaded.threads) as video:
            for index, frame in enumerate(frames):
                if (image := _drawing(frame)) is None:
                    yield frame
                    continue
                time = float(index / self._rate) if frame.time is None else frame.time
                video.add(image, time, frame.rate or self._rate)
                yield replace(frame, drawing=target)


def _stated_count(path: Path) -> int:
    with suppress(OnnxNmsError), closing(VideoReader(path)) as video:
        return video.frame_count
    return 1  # the report that it cannot be read


def _drawn_in_picture(frame: Frame, target: Path) -> Frame:
    if (image := _drawing(frame)) is None:
        return frame
    with replacing(target) as temporary:
        try:
            image.save(temporary, quality=92)
        except ValueError as error:  # such as a side that is too long for WebP
            raise OnnxNmsError(f"cannot write {target}: {error}; draw into a .png") from None
    return replace(frame, drawing=target)


def _drawing(frame: Frame) -> Image.Image | None:
    if frame.picture is None or frame.detections is None:
        return None
    if frame.comparison:
        return drawing.side_by_side(frame.picture, frame.comparison)
    return drawing.draw(frame.picture, frame.detections)
