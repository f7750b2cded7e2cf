"""Reading and writing video, one frame at a time, through PyAV."""

import heapq
import math
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from onnxnms.errors import OnnxNmsError, require
from onnxnms.files import replacing
from onnxnms.inference.frames import Frame
from onnxnms.runtime.pictures import Picture, check_size

_H264 = "libx264", {"crf": "20", "preset": "veryfast"}
_VP9 = "libvpx-vp9", {"crf": "30", "b": "0", "deadline": "realtime", "cpu-used": "6"}
_MPEG4 = "mpeg4", {"qmax": "4"}
CODECS = {".mp4": _H264, ".mov": _H264, ".mkv": _H264, ".avi": _MPEG4, ".webm": _VP9}  # to write
_SUFFIXES = frozenset(
    {*CODECS, ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".3gp", ".ogv"}
    | {".mxf", ".y4m", ".mjpeg", ".mjpg", ".h264", ".264", ".h265", ".hevc"}
)
# FFmpeg also knows playlists, through which it would open other files and network addresses.
_ONE_LOCAL_FILE = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,m4v,asf,flv,ogg,mxf,"
    "yuv4mpegpipe,mjpeg,jpeg_pipe,h264,hevc",
}
USUAL_RATE = Fraction(25)  # frames a second, where nothing says
_TICK = Fraction(1, 90_000)  # seconds; it divides a frame's time at all the usual rates
_BT_601 = 6  # FFmpeg's number for the matrix by which it turns RGB into YUV; players must know it
_MOST_MISSING = 0.1  # seconds by which a whole file may end before the length that it states


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


class VideoReader:
    def __init__(self, path: Path, threads: int | None = None) -> None:
        self._av, self._path = require("av", "video"), path
        try:
            self._file = self._av.open(
                str(path.absolute()), container_options=_ONE_LOCAL_FILE, metadata_errors="replace"
            )
        except self._av.FFmpegError as error:
            reason = error.strerror if isinstance(error, OSError) else "it is damaged or no video"
            raise OnnxNmsError(f"cannot read {path}: {reason}") from None
        self._stream = self._file.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise OnnxNmsError(f"{path} holds no video that FFmpeg can decode; convert it to H.264")
        self._stream.codec_context.thread_count = threads or 0
        self._rate: Fraction = self._stream.guessed_rate or USUAL_RATE
        self._shortfall = ""  # why the file ended early
        self._format = self._file.format.name.partition(",")[0]
        self._seconds = self._stated_seconds()
        self.frame_count: int = self._stream.frames or round(self._seconds * self._rate)  # or 0

    def close(self) -> None:
        self._file.close()

    def frames(self) -> Iterator[Frame]:
        """Every frame in order, the broken ones too. Raises if the file ends too early."""
        path, number, start = self._path, -1, None
        check_size(self._stream.height or 1, self._stream.width or 1, f"a frame of {path}")
        for number, (stamp, picture) in enumerate(self._decoded()):
            start = stamp if start is None else start
            # An AVI holds no times, and FFmpeg's guesses can be out of order.
            if stamp is None or start is None or self._format == "avi":
                time = float(number / self._rate)
            else:
                time = stamp - start
            error = f"{path}: frame {number} is damaged" if picture is None else None
            yield Frame(path, number, time, picture, self._rate, error=error)
        if self._shortfall:
            raise OnnxNmsError(f"{path} {self._shortfall}; copy it again")
        if number < 0:
            raise OnnxNmsError(f"{path} holds no frame; check its source")

    def _stated_seconds(self) -> float:
        """The length in the file's header. It is 0 for the formats where FFmpeg estimates one."""
        if self._format == "avi":  # FFmpeg shortens its duration to what is there
            return float(self._stream.frames * self._stream.time_base)
        is_stated = self._format in ("mov", "matroska")
        return float(self._file.duration or 0) / self._av.time_base if is_stated else 0

    def _decoded(self) -> Iterator[tuple[float | None, Picture | None]]:
        """Each frame's time, if it has one, and its picture, unless it is damaged."""
        # Frames are stored in another order than they are shown, so a lost one waits for its turn.
        lost: list[float] = []
        for packet in self._packets():
            if (frames := self._frames_in(packet)) is None:
                if packet is None or packet.pts is None:
                    yield None, None
                else:
                    heapq.heappush(lost, float(packet.pts * packet.time_base))
                continue
            for frame in frames:
                time = None if frame.pts is None else float(frame.pts * self._stream.time_base)
                while lost and (time is None or lost[0] <= time):
                    yield heapq.heappop(lost), None
                yield time, None if frame.is_corrupt else self._upright(frame)
        yield from ((time, None) for time in sorted(lost))

    def _frames_in(self, packet: Any) -> list[Any] | None:
        """Those that the decoder can give after this packet, or None if it is damaged."""
        if packet is not None and packet.is_corrupt:
            return None
        try:
            return list(self._stream.decode(packet))
        except self._av.FFmpegError:
            return None

    def _packets(self) -> Iterator[Any]:
        """The video's packets, and last None, which makes the decoder give up what it holds."""
        end = -math.inf
        try:
            for packet in self._file.demux():  # the sound's too, since that may last longest
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
                if packet.size and packet.stream.index == self._stream.index:
                    yield packet
        except self._av.FFmpegError:
            self._shortfall = "is damaged, so the rest cannot be read"
        if 0 <= end < self._seconds - max(_MOST_MISSING, 2 / float(self._rate)):
            self._shortfall = f"breaks off after {end:.1f} of its {self._seconds:.1f} seconds"
        yield None

    def _upright(self, frame: Any) -> Picture:
        """A telephone stores the picture as its sensor saw it, with an angle to turn it by."""
        check_size(frame.height, frame.width, f"a frame of {self._path}")
        picture = frame.to_ndarray(format="rgb24", src_color_range=frame.color_range)
        return np.ascontiguousarray(np.rot90(picture, round(frame.rotation / 90)))


class VideoWriter(ExitStack):
    """The first picture sets the size and the rate. With none, nothing is written."""

    def __init__(self, path: Path, threads: int | None) -> None:
        super().__init__()
        self._av, self._path, self._threads = require("av", "video"), path, threads
        self._stream: Any = None
        self._last_stamp = -1

    def add(self, image: Image.Image, time: float, rate: Fraction) -> None:
        stream = self._stream = self._stream or self._start(*image.size, rate)
        if image.size != (stream.width, stream.height):
            image = ImageOps.pad(image, (stream.width, stream.height))
        frame = self._av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24")
        frame.time_base = stream.codec_context.time_base
        frame.pts = self._last_stamp = max(self._last_stamp + 1, round(time / frame.time_base))
        self._encode(frame)

    def _start(self, width: int, height: int, rate: Fraction) -> Any:
        temporary, suffix = self.enter_context(replacing(self._path)), self._path.suffix.lower()
        file = self.enter_context(self._av.open(str(temporary), "w"))
        codec, settings = CODECS[suffix]
        stream = file.add_stream(codec, rate, dict(settings), width=width, height=height)
        # With the usual one colour for 2 × 2 pixels, H.264 cannot hold an odd side.
        is_odd = codec == _H264[0] and (width % 2 or height % 2)
        stream.pix_fmt = "yuv444p" if is_odd else "yuv420p"
        # AVI has no time stamps, only a slot for each frame.
        stream.time_base = stream.codec_context.time_base = 1 / rate if suffix == ".avi" else _TICK
        stream.codec_context.thread_count = self._threads or 0
        stream.codec_context.colorspace = _BT_601
        self.push(lambda failure, *_: None if failure else self._encode(None))
        return stream

    def _encode(self, frame: Any) -> None:
        """None makes the encoder give up what it holds."""
        try:
            self._stream.container.mux(self._stream.encode(frame))
        except self._av.FFmpegError as error:
            size = f"{self._stream.width} × {self._stream.height}"
            raise OnnxNmsError(
                f"cannot write {self._path} with frames of {size}: {error.strerror}; "
                "choose another format or place"
            ) from None
