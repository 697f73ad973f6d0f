"""The benchmark's cases in PyTorch."""

from collections.abc import Callable

import torch

from benchmarks.cases import Case, OpCase


def _best_class(logits):
    confidence, label = logits.sigmoid().max(1)
    return label, confidence


def _causal_upcast(x, visible, fill):
    return (torch.where(visible, x, fill).float().softmax(-1).half(),)


def _class_and_confidence(logits):
    confidence, label = logits.softmax(1).max(1)
    return label, confidence


def _guarded_attention(scores, mask):
    raw = (scores + mask).softmax(-1)
    return (torch.where(raw.isnan(), 0, raw),)


def _masked_pooling(hidden, attention_mask):
    mask = attention_mask.unsqueeze(-1).expand(hidden.shape).float()
    return (hidden * mask).sum(1), mask.sum(1)


_PATTERNS = {
    "best-class": _best_class,
    "causal-upcast": _causal_upcast,
    "class-and-confidence": _class_and_confidence,
    "expectation": lambda cost, disparities: ((cost.softmax(1) * disparities).sum(1),),
    "expert-combine": lambda outputs, gates: ((outputs * gates).sum(1),),
    "guarded-attention": _guarded_attention,
    "masked-pooling": _masked_pooling,
    "scaled-attention": lambda scores, mask: ((scores / 8 + mask).softmax(3),),
    "temperature": lambda logits, temperature: ((logits / temperature).softmax(-1),),
    "token-scores": lambda logits, tokens: (logits.log_softmax(-1).gather(2, tokens),),
}  # fmt: skip


def function_of(case: Case) -> Callable[..., tuple[torch.Tensor, ...]]:
    if not isinstance(case, OpCase):
        return _PATTERNS[case.name]
    axes = case.axes
    return {
        "Softmax": lambda x: (x.softmax(axes[0]),),
        "LogSoftmax": lambda x: (x.log_softmax(axes[0]),),
        "ArgMax": lambda x: (x.argmax(axes[0]),),
        "ReduceSum": lambda x: (x.sum(axes),),
    }[case.op]


def compiled_function_of(case: Case) -> Callable[..., tuple[torch.Tensor, ...]]:
    # Or the cases that share a function would run into the limit on recompiles.
    torch.compiler.reset()
    return torch.compile(function_of(case), dynamic=False, fullgraph=True)
