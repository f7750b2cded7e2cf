"""Lists of class names, as people keep them."""

from pathlib import Path

from onnxnms.errors import OnnxNmsError, require
from onnxnms.files import read_lines


def read_class_names(path: Path) -> tuple[str, ...]:
    """Read one name a line, or the `names` of a YOLO data.yaml."""
    lines = read_lines(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        lines = _names_in_yaml("\n".join(lines), path)
    if not (names := tuple(filter(None, map(str.strip, lines)))):
        raise OnnxNmsError(f"{path} names no class; write one name on each line")
    return names


def _names_in_yaml(text: str, path: Path) -> list[str]:
    yaml = require("yaml", "eval")
    try:
        content = yaml.load(text, yaml.BaseLoader)  # all text, so that a class "no" stays one
    except (yaml.YAMLError, RecursionError) as error:
        raise OnnxNmsError(f"{path} is not valid YAML: {error}") from None
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and all(isinstance(name, str) and name for name in names)):
        raise OnnxNmsError(f"{path}: give names as a list, or numbered from 0 with no gap")
    return names
