"""Which file each drawing and each label goes to, checked before the work starts."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from onnxnms.errors import OnnxNmsError, require
from onnxnms.files import check_writable
from onnxnms.inference.video import CODECS, is_video

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")

Paths = Mapping[Path, Path]  # by source


def drawing_paths(output: Path, sources: Paths) -> Paths:
    """`sources` gives each file's path within its folder. Pictures may share one video."""
    suffix = "" if output.is_dir() else output.suffix.lower()
    videos = [path for path in sources if is_video(path)]
    if suffix in CODECS:
        require("av", "video")
        fits = not videos or len(sources) == 1
    elif suffix in _PICTURE_SUFFIXES:
        if videos:
            raise OnnxNmsError(f"{videos[0]} is a video, so draw it into an .mp4, not {output}")
        fits = len(sources) <= 1
    elif suffix and is_video(output):
        raise OnnxNmsError(f"cannot write a {suffix} video; choose from {', '.join(CODECS)}")
    else:
        return _in_folder({path: output / _drawing_name(name) for path, name in sources.items()})
    if not fits:
        raise OnnxNmsError(f"{len(sources)} drawings do not fit in {output}; give a folder")
    check_writable(output, inputs=sources)
    return dict.fromkeys(sources, output)


def label_paths(folder: Path, sources: Paths) -> Paths:
    return _in_folder({path: folder / name.with_suffix(".txt") for path, name in sources.items()})


def _drawing_name(name: Path) -> Path:
    if name.suffix.lower() in (*_PICTURE_SUFFIXES, *CODECS):
        return name
    return Path(f"{name}.mp4" if is_video(name) else f"{name}.png")


def _in_folder(targets: Paths) -> Paths:
    for target, count in Counter(targets.values()).most_common(1):
        if count > 1:
            sharing = [str(path) for path in targets if targets[path] == target]
            raise OnnxNmsError(
                f"{sharing[0]} and {sharing[1]} would both be written to {target}; "
                "give their parent folder, or rename one"
            )
    sources = {path.resolve() for path in targets}
    for path, target in targets.items():
        if target.resolve() in sources:
            raise OnnxNmsError(f"writing would destroy the input {target}; choose another folder")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OnnxNmsError(f"cannot create {target.parent}: {error.strerror}") from None
        check_writable(target, inputs=[path])
    return targets
