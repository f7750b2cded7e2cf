"""Comparing the outputs of a sparse file with those of the dense one."""

import numpy as np


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert theirs["num_detections"].min() > 0
    for name in theirs:
        tolerance = 1e-5 if name == "detection_scores" else 1e-3
        found, expected = (_by_anchor(outputs, name) for outputs in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=name)


def _by_anchor(outputs, name):
    """Rounding may swap two rows whose scores are nearly equal."""
    if not name.startswith("detection_"):
        return outputs[name]
    order = np.lexsort([outputs["detection_classes"], outputs["detection_indices"]])
    return outputs[name][np.arange(len(order))[:, None], order]
