"""Which of a host's NMS nodes to replace."""

from collections.abc import Sequence

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.replace.sites import MMCV_SOFT_NMS, STANDARD_NMS, Site, Wiring

_WITHOUT_NMS = "export the model without NMS and patch that"
_MOST_LISTED = 6


def choose(sites: Sequence[Site], wirings: Sequence[Wiring], names: Sequence[str]) -> list[Wiring]:
    """Return the named nodes, or else the final ones. Raise if one cannot be replaced whole."""
    if not sites:
        raise OnnxNmsError(
            f"the model has no NMS inside to replace, that is no {STANDARD_NMS} node; "
            "drop replace_nms"
        )
    chosen = _named(sites, names) if names else _final(sites)
    replaceable = [wiring.site for wiring in wirings]
    for site in chosen:
        if site not in replaceable:
            raise OnnxNmsError(
                f"{site.name} ({site.operator}) cannot be replaced, only a well-formed "
                f"{STANDARD_NMS} or {MMCV_SOFT_NMS}; {_WITHOUT_NMS}"
            )
    # No standard runtime loads an mmcv node, so none may stay.
    return [
        _followed(wiring)
        for wiring in wirings
        if wiring.site in chosen or wiring.site.operator == MMCV_SOFT_NMS
    ]


def _named(sites: Sequence[Site], names: Sequence[str]) -> list[Site]:
    known = [site.name for site in sites]
    for name in names:
        if name not in known:
            raise OnnxNmsError(f"nms_node: there is no {name!r}; choose from {_listed(sites)}")
    chosen = [site for site in sites if site.name in names]
    for site in chosen:
        is_followed = site.role == "unclear" and any(other.role == "final" for other in chosen)
        if is_followed and site.operator != MMCV_SOFT_NMS:
            raise OnnxNmsError(
                f"nms_node: another NMS follows {site.name}, so scores would decay twice; name one"
            )
        if site.role == "proposal":
            warn(f"{site.name} chooses proposals: its scores are not those of the detections")
    if left := [site for site in sites if site.role == "final" and site not in chosen]:
        warn(f"another final NMS stays as it is: {_listed(left)}")
    return chosen


def _final(sites: Sequence[Site]) -> list[Site]:
    """All final nodes, if they have the same settings, as one for each image or class has."""
    final = [site for site in sites if site.role == "final"]
    kinds = {(site.operator, site.iou_threshold, site.score_threshold) for site in final}
    if len(kinds) == 1 and all(site.role != "unclear" for site in sites):
        return final
    problem = "it is unclear which NMS to replace" if final else "no NMS gives the final detections"
    raise OnnxNmsError(f"{problem}; choose with nms_node from {_listed(sites)}")


def _followed(wiring: Wiring) -> Wiring:
    """Refuse a node whose decayed scores could not get to the outputs."""
    site = wiring.site
    if site.role != "proposal" and not wiring.reaches_outputs:
        raise OnnxNmsError(
            f"no output carries the scores that enter {site.name}, looked up by its picks and "
            f"unchanged, so none could carry decayed ones; {_WITHOUT_NMS}"
        )
    for reader in wiring.readers:
        if reader.dtype is None or not reader.dtype.is_floating_point():
            raise OnnxNmsError(
                f"the scores of {site.name} come from {reader.root.name!r}, which is not known to "
                f"hold floats, so it cannot hold decayed ones; {_WITHOUT_NMS}"
            )
    return wiring


def _listed(sites: Sequence[Site]) -> str:
    shown = [f"[{site.describe()}]" for site in sites[:_MOST_LISTED]]
    more = len(sites) - len(shown)
    return ", ".join(shown) + (f" and {more} more, which inspect lists" if more else "")
