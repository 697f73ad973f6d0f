"""Telling an ArgMax that broke a near tie the other way from one that is wrong."""

from typing import Any

import numpy as np

from ort_ops.graph import restore
from ort_ops.graph.traversal import stock_op
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.subject import Subject, run_side
from ort_ops.verification.tolerances import Tolerances


def is_near_tie(
    subject: Subject, feeds: Feeds, output: str, ours: Any, stock: Any, tolerances: Tolerances
) -> bool:
    """Whether `output` is an ArgMax's, and both sides' indices point at matching scores."""
    model = restore(subject.model)
    node = next((node for node in model.graph.node if output in node.output), None)
    if node is None or stock_op(node) != "ArgMax" or ours.shape != stock.shape:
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
