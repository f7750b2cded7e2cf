"""Which layout a host has, and why."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError, notify, warn
from onnxnms.files import PathLike
from onnxnms.onnx_utils.reopen import reopen_sizes, with_open_sizes
from onnxnms.recognition import refusals
from onnxnms.recognition.anchors import missing_anchors, parse_anchors, with_anchors
from onnxnms.recognition.binding import may_fit, readings
from onnxnms.recognition.choice import Hypothesis, fitting, hypotheses_of, nearest
from onnxnms.recognition.heads import final_head, warn_of_coarse_scores
from onnxnms.recognition.metadata import read_metadata
from onnxnms.recognition.photo_check import best_on_photos, check_on_photos
from onnxnms.recognition.photos import Photos
from onnxnms.recognition.probe import Probe, run_probe
from onnxnms.recognition.reading import Reading
from onnxnms.runtime.feeds import image_input
from onnxnms.runtime.inputs import Sources
from onnxnms.spec.layouts import Head, Layout
from onnxnms.spec.layouts.families import Form, families, find_family
from onnxnms.spec.layouts.toml import read_layout


class Recognition(NamedTuple):
    head: Head
    evidence: tuple[str, ...]  # a headline, what the photos show if there are any, the reasons


def recognise(
    model: ir.Model,
    *,
    layout: PathLike | Layout | None = None,
    anchors: Any = None,
    images: Sources = (),
    preprocessing: Mapping[str, Any] = {},
    reads_maps: bool = False,
) -> Recognition:
    """Find the host's layout, or bind the family or the file that `layout` names.

    Without `layout`, exactly one reading must be free of contradictions. With it the user has
    decided, and a contradiction draws a warning. `images` are photos to check it on, and
    `preprocessing` holds the user's changes to how they are fed. `reads_maps` says that the tail
    will pass by the host's own decoding. A layout with `any_size` opens the host's sizes in place.
    """
    given = None if layout is None else _family_or_file(layout)
    pairs = None if anchors is None else parse_anchors(anchors)
    refusals.refuse_patched(model)
    if isinstance(given, Layout) and given.any_size and (image := image_input(model)):
        reopen_sizes(model.graph, with_open_sizes(image))
    probe = run_probe(model, read_metadata(model.metadata_props))
    photos = Photos(probe, images, preprocessing)

    name = layout.family if isinstance(layout, Layout) else str(layout)
    if isinstance(given, Layout):
        chosen = _from_file(probe, given, name)
    else:
        refusals.refuse_declared_nms_free(probe)
        forms = [form for form in given or _automatic_forms(probe) if may_fit(form, probe)]
        found = hypotheses_of(with_anchors(forms, pairs) if pairs else forms, probe)
        chosen = _of_family(probe, given, found) if given else _only_fit(probe, found, photos)
    _check_anchors(chosen.reading, pairs)
    head = final_head(chosen.reading, name if given else "the recognised layout")

    if against := chosen.said("against"):
        warn(f"the layout {name} may be wrong for this model: {'; '.join(against)}")
    if not given and (doubts := chosen.said("doubt")):
        warn(
            f"nothing in the model confirms all of the layout {head.layout.family}: "
            f"{'; '.join(doubts)}; look at some detections, and give --layout to settle it"
        )
    if not reads_maps:
        warn_of_coarse_scores(chosen.reading)
    on_photos = _weigh_photos(chosen.reading, photos, name if given else head.layout.family)
    headline = _headline(head, chosen.reading.form) + (", as given" if given else "")
    reasons = filter(None, (on_photos, *chosen.said("for")))
    return Recognition(head, (headline, *reasons))


def _weigh_photos(reading: Reading, photos: Photos, name: str) -> str | None:
    """Warn of what the photos speak against or leave unconfirmed. Return what they showed."""
    verdict = check_on_photos(reading, photos) if photos else None
    if verdict and verdict.objection:
        warn(
            f"the layout {name} may be wrong for this model: {verdict}; correct the layout "
            "(`onnxnms inspect --write-layout` writes it as a file)"
        )
    elif reading.form and reading.form.assumes_priors and not (verdict and verdict.confirms_priors):
        warn(
            f"the priors are assumed to be those published with {reading.form.summary}, and no "
            "photo has confirmed them; give `patch` or `inspect` a photo of what the model "
            "detects, or state the priors in a layout file"
        )
    return str(verdict) if verdict else None


def _headline(head: Head, form: Form | None) -> str:
    family, classes = head.layout.family, head.class_count
    known = f"{form.summary} (layout {family})" if form else f"layout {family}"
    return f"{known}, {classes} class{'es' * (classes != 1)}"


def _automatic_forms(probe: Probe) -> list[Form]:
    known = families(frozenset(array.ndim for array in probe.outputs.values()))
    return [form for forms in known.values() for form in forms if not form.by_name_only]


def _family_or_file(layout: PathLike | Layout) -> tuple[Form, ...] | Layout:
    if isinstance(layout, Layout):
        return layout
    if not isinstance(layout, str | os.PathLike):
        raise OnnxNmsError(f"layout must be a family's name or a TOML file, not {layout!r:.60}")
    if isinstance(layout, str):
        if forms := find_family(layout):
            return forms
        if re.fullmatch(r"[\w -]{0,80}", layout) and not Path(layout).is_file():
            raise OnnxNmsError(
                f"there is no layout {layout!r}; give a TOML file or one of {', '.join(families())}"
            )
    return read_layout(Path(layout))


def _only_fit(probe: Probe, hypotheses: list[Hypothesis], photos: Photos) -> Hypothesis:
    refusals.refuse_final_outputs(probe)
    fits = fitting(hypotheses)
    # A host may give its maps beside the boxes that it decodes from them.
    decoded = [fit for fit in fits if "geometry" in fit.support]
    short_of_anchors = [fit for fit in fits if fit.reading.form and fit.reading.form.needs_anchors]
    match decoded or short_of_anchors[-1:] or fits:
        case [only]:
            return only
        case []:
            raise refusals.none_fits(probe, hypotheses)
        case several:
            return _break_tie(probe, several, photos)


def _break_tie(probe: Probe, several: list[Hypothesis], photos: Photos) -> Hypothesis:
    best = best_on_photos([fit.reading for fit in several], photos) if photos else None
    for fit in several:
        form = fit.reading.form
        assert form is not None
        others = [other.reading.form for other in several if other is not fit]
        rivals = [other for other in others if other and other.family in form.presumed_over]
        if fit.reading is best:
            if any(other and form.family in other.presumed_over for other in others):
                notify(f"the photos show {form.summary}; without them, give --layout {form.family}")
            return fit
        if best is None and rivals == others:
            warn(
                f"the model is taken to be {form.summary}, but {rivals[0].summary} has the same "
                f"shapes and other boxes; give --layout {rivals[0].family} or --layout "
                f"{form.family}, or a photo of what it detects"
            )
            return fit
    raise refusals.several_fit(probe, several)


def _of_family(probe: Probe, forms: tuple[Form, ...], hypotheses: list[Hypothesis]) -> Hypothesis:
    if hypotheses:
        return nearest(hypotheses)
    if not any(array.dtype.kind == "f" for array in probe.outputs.values()):
        raise refusals.integer_outputs(probe)
    form = forms[0]
    wanted = " and one of ".join(" + ".join(keys) for keys in form.outputs)
    grid = (
        ""
        if form.layout.box.is_decoded or not form.layout.grid
        else (f", with strides {list(form.layout.grid.strides)}")
    )
    raise OnnxNmsError(
        f"the layout {form.family} does not fit the model: {refusals.describe_outputs(probe)}, "
        f"where it has an output of {wanted}{' for each level' * form.per_level}{grid}; "
        "leave --layout out, or give a layout file"
    )


def _from_file(probe: Probe, layout: Layout, path: str) -> Hypothesis:
    if probe.own_resize and not layout.own_resize:
        layout = layout.replace(own_resize=probe.own_resize_for(layout))
    parts = {"layout": layout, "tensors": tuple(probe.specs.values()), "image": probe.image}
    unstated = "" if "axes" in layout.model_fields_set else " (where axes is not given, so is BNC)"
    head = Head.checked(parts, path + unstated)
    measured = (field for field in layout.fields.values() if field is not layout.labels)
    if any(probe.outputs[name].dtype.kind != "f" for field in measured for name in field.tensors):
        raise refusals.integer_outputs(probe)
    return nearest([Hypothesis(reading) for reading in readings(probe, head)])


def _check_anchors(reading: Reading, pairs: list[tuple[float, float]] | None) -> None:
    form, grid = reading.form, reading.layout.grid
    if form and form.needs_anchors and grid:
        if pairs is None:
            raise missing_anchors(form)
        raise OnnxNmsError(
            f"anchors gives {len(pairs)} pairs, but the model has {len(grid.strides)} levels of "
            f"{grid.anchor_counts[0]} anchors, as far as its shapes tell; give them all, or give "
            "grid.priors in a layout file"
        )
    if pairs and not (form and reading.layout.box.coding in ("yolo_anchors", "darknet")):
        reason = f"the layout {form.family} takes none" if form else "a layout file has grid.priors"
        warn(f"anchors has no effect: {reason}")
