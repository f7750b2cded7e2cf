"""Showing that the sites are given what the original's own nodes were."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.scopes import inline_functions, required_inputs
from onnxnms.replace.find import nms_nodes
from onnxnms.replace.verify.instruments import Instrumented, MissingValueError
from onnxnms.runtime import Session
from onnxnms.spec.manifest import SiteRecord
from onnxnms.spec.records import Array

Runs = list[list[dict[str, Array]]]  # for each site, for each time that it ran, values by name


def untouched_names(site: SiteRecord) -> list[str]:
    """The values that patching must leave as they were."""
    entering = [] if site.rewrote_filters else [site.boxes, site.scores]
    return [*site.filtered, *entering] or [site.boxes]


class OriginalSites:
    def __init__(
        self, model: ir.Model, sites: Sequence[SiteRecord], open_session: Callable[..., Session]
    ) -> None:
        if any(nms_nodes(function.graph) for function in model.functions.values()):
            inline_functions(model := model.clone())  # as patching did
        self._sites, self._watched = sites, Instrumented(model)
        try:
            for number, site in enumerate(sites):
                self._watched.watch(number, site, untouched_names(site))
        except MissingValueError as missing:
            raise OnnxNmsError(
                f"the original has no {missing.args[0]!r}, so the patched file was not made from "
                "it; give the file that was patched"
            ) from None
        self._session = open_session(self._watched.model)

    def difference(self, feeds: Mapping[str, Array], patched: Runs) -> str | None:
        names = {value.name for value in required_inputs(self._watched.model.graph)}
        outputs = self._session({name: feed for name, feed in feeds.items() if name in names})
        for number, site in enumerate(self._sites):
            for theirs, ours in zip(
                self._watched.seen(number, outputs), patched[number], strict=False
            ):
                for name, values in theirs.items():
                    # Behind a rewritten filter, a second one rightly sees other candidates.
                    is_comparable = values.shape == ours[name].shape or not site.rewrote_filters
                    if is_comparable and not np.array_equal(values, ours[name], equal_nan=True):
                        return f"{name!r} differs from the original's"
        return None
