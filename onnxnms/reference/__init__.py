"""Decoding and suppression in plain NumPy: what every graph must equal."""

from onnxnms.reference.decode import Anchors, Predictions, decode, grid_anchors
from onnxnms.reference.overlap import overlap
from onnxnms.reference.suppress import (
    Candidates,
    Picks,
    decay,
    detect,
    find_candidates,
    score_floor,
    score_floors,
    suppress,
    vote,
)

__all__ = [
    "Anchors",
    "Candidates",
    "Picks",
    "Predictions",
    "decay",
    "decode",
    "detect",
    "find_candidates",
    "grid_anchors",
    "overlap",
    "score_floor",
    "score_floors",
    "suppress",
    "vote",
]
