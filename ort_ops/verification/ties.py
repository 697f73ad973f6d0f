"""Telling an ArgMax that broke a near tie the other way from one that is wrong."""

from typing import Any

import numpy as np

from ort_ops.graph import restore
from ort_ops.graph.traversal import stock_op
from ort_ops.verification.arrays import KEEP_VALUES, Feeds
from ort_ops.verification.subject import Subject, run_side
from ort_ops.verification.tolerances import Tolerances


def is_near_tie(
    subject: Subject, feeds: Feeds, output: str, ours: Any, stock: Any, tolerances: Tolerances
) -> bool:
    """Whether `output` holds an ArgMax's indices, and both sides' point at matching scores."""
    model = restore(subject.model)
    writers = {name: node for node in model.graph.node for name in node.output}
    node = writers.get(output)
    while node is not None and stock_op(node) in KEEP_VALUES:
        node = writers.get(node.input[0])
    if node is None or stock_op(node) != "ArgMax":
        return False
    if ours.shape != stock.shape or ours.dtype.kind not in "iu":
        return False
    session = subject.with_model(model).exposing({node.input[0]}).stock_session()
    scores = run_side(session, feeds)[node.input[0]]
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
    if ours.min() < 0 or ours.max() >= scores.shape[axis]:
        return False
    kept = list(scores.shape)
    kept[axis] = 1
    picked = (np.take_along_axis(scores, indices.reshape(kept), axis) for indices in (ours, stock))
    return tolerances.compare(*picked).problem is None
