"""Making a host's NMS pick random anchors of random classes, whatever the picture."""

import itertools
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.onnx_utils import flow
from onnxnms.onnx_utils.scopes import graph_of
from onnxnms.replace.find.filters import filters_on
from onnxnms.replace.sites import STANDARD_NMS
from onnxnms.replace.verify.instruments import FLOAT, Instrumented
from onnxnms.spec.manifest import PREFIX, SiteRecord
from onnxnms.spec.records import Array

_FEW_CLASSES = 5


class Scrambler:
    """Takes every choice that the host makes by its scores out of its hands."""

    def __init__(self, copy: Instrumented) -> None:
        self._copy, self._add, self._seeds = copy, copy.add, itertools.count(1)

    def scramble(self, sites: Sequence[SiteRecord], candidates: int) -> None:
        """All anchors reach the sites, in their order, and about so many of them have a score."""
        copy = self._copy
        scores = [copy.find([site.scores], copy.graph_of(site))[0] for site in sites]
        tested = [v for site in sites for v in copy.find(site.filtered, copy.graph_of(site))]
        before = flow.ancestors(scores)
        for limit in (each.limit for each in filters_on(tested)):
            ((node, slot),) = limit.uses
            lowest = np.full(limit.shape, -1, limit.dtype.numpy())
            node.replace_input_with(slot, copy.constant(graph_of(node), lowest))
        for node in list(copy.model.graph.all_nodes()):
            if is_hosts(node, "ArgMax"):
                node.replace_input_with(0, self._first_few(node))
            elif is_hosts(node, "TopK") and node in before:
                node.replace_input_with(0, self._evenly_spread(node))
            elif is_hosts(node, STANDARD_NMS) and node in before:
                node.replace_input_with(1, self._all_equal(node))
        # From before any reshaping, since a host that blends its boxes reads the scores there.
        for value in dict.fromkeys(flow.behind(each, flow.RESHAPES - {"Cast"}) for each in scores):
            readers, planted = value.uses(), self._planted(value, candidates / len(sites))
            for node, slot in readers:
                node.replace_input_with(slot, planted)

    def _first_few(self, node: ir.Node) -> ir.Value:
        """For an ArgMax. Few classes must repeat, which tells them from an anchor's number."""
        graph, axis = graph_of(node), node.attributes.get_int("axis", 0)
        bounds = (np.array([number]) for number in (0, _FEW_CLASSES, axis))
        return self._add(graph, "Slice", self._random(graph, flow.operand(node)), *bounds)

    def _evenly_spread(self, node: ir.Node) -> ir.Value:
        """For a TopK: about K ones among zeros. It takes equal values in their order."""
        graph, values = graph_of(node), flow.operand(node)
        axis = np.array(node.attributes.get_int("axis", -1))
        length = self._add(graph, "Gather", self._add(graph, "Shape", values), axis)
        chosen = self._some(graph, values, flow.operand(node, 1), length)
        return self._add(graph, "Cast", chosen, to=int(flow.dtype_of(values) or FLOAT))

    def _all_equal(self, node: ir.Node) -> ir.Value:
        """For the NMS of a proposal stage, which then keeps the anchors' order."""
        graph, one = graph_of(node), ir.tensor(np.ones(1, np.float32))
        shape = self._add(graph, "Shape", flow.operand(node, 1))
        return self._add(graph, "ConstantOfShape", shape, value=one)

    def _planted(self, scores: ir.Value, count: float) -> ir.Value:
        """About `count` scores from 0.5 to 1, among zeros."""
        graph, zero = scores.graph, np.zeros((), np.float32)
        assert graph is not None
        chosen = self._some(graph, scores, np.array(count), self._add(graph, "Size", scores))
        return self._add(graph, "Where", chosen, self._random(graph, scores, 0.5), zero)

    def _some(
        self, graph: ir.Graph, like: ir.Value, count: ir.Value | Array, among: ir.Value
    ) -> ir.Value:
        """Booleans in the shape of `like`, each true with the chance count / among."""
        numbers = (self._add(graph, "Cast", each, to=int(FLOAT)) for each in (count, among))
        chance = self._add(graph, "Div", *numbers)
        return self._add(graph, "Less", self._random(graph, like), chance)

    def _random(self, graph: ir.Graph, like: ir.Value, low: float = 0.0) -> ir.Value:
        seed = float(next(self._seeds))
        return self._add(graph, "RandomUniformLike", like, dtype=int(FLOAT), low=low, seed=seed)


def is_hosts(node: ir.Node, op_type: str) -> bool:
    """Whether it is such a node, and not one that we added."""
    return node.op_type == op_type and not (node.name or "").startswith(PREFIX)
