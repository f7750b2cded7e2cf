"""The ids that COCO results give to pictures and classes."""

from pathlib import Path
from typing import Any

import numpy as np

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.evaluation.labels import match_classes
from onnxnms.evaluation.labels.classes import NO_CATEGORY
from onnxnms.evaluation.labels.coco import read_coco
from onnxnms.files import PathLike
from onnxnms.inference.detections import Detections


class CocoNumbering:
    """Takes the ids from an instances file. Without one they are file names and class indices."""

    def __init__(
        self,
        instances: PathLike | None,
        class_names: tuple[str, ...] | None,
        class_count: int | None,
    ) -> None:
        self._instances = instances
        self._image_ids: dict[str, list[Any]] = {}
        if instances is not None:
            dataset = read_coco(Path(instances), ())
            every_class = range(class_count or 0)
            categories, _ = match_classes(dataset, class_names, class_count, every_class)
            if unlisted := np.count_nonzero(categories == NO_CATEGORY):
                warn(f"{instances} has no category for {unlisted} classes, which are left out")
            ids = np.array(dataset.category_ids)
            self._category_ids = np.where(categories == NO_CATEGORY, -1, ids[categories])
            for sample in dataset.samples:
                self._image_ids.setdefault(sample.path.name, []).append(sample.image_id)

    def results(self, path: Path, found: Detections) -> list[dict[str, Any]]:
        if self._instances is None:
            image_id = int(path.stem) if path.stem.isdecimal() else path.stem
            return found.to_coco(image_id, np.arange(found.classes.max(initial=0) + 1))
        if len(ids := self._image_ids.get(path.name, [])) != 1:
            raise OnnxNmsError(f"{self._instances} lists {len(ids)} pictures named {path.name}")
        return found.to_coco(ids[0], self._category_ids)
