"""Exports the whole-model benchmarks, offline and with random weights.

    python benchmarks/export_models.py OUTDIR [NAME...]

Exporting needs torch, torchvision, transformers and onnxscript; `feeds` needs only NumPy.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feeds = dict[str, np.ndarray[Any, Any]]


class Network(NamedTuple):
    build: Callable[[], Any]
    feeds: Callable[[int], Feeds]
    outputs: tuple[str, ...]
    batch: int


class Export(NamedTuple):
    network: Network
    opset: int = 20
    dtype: str = "float16"
    dynamo: bool = True


def with_head(body: Any, head: Callable[..., Any]) -> Any:
    """A module that computes `head(body, *inputs)`."""
    import torch

    class Headed(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = body

        def forward(self, *inputs: Any) -> Any:
            return head(self.body, *inputs)

    return Headed()


def _minilm() -> Any:
    from transformers import BertConfig, BertModel

    def mean_pooling(body: Any, input_ids: Any, attention_mask: Any) -> Any:
        hidden = body(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).expand(hidden.size()).to(hidden.dtype)
        # The usual 1e-9 is 0 in float16.
        return (hidden * mask).sum(1) / mask.sum(1).clamp(min=1e-4)

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return with_head(BertModel(config, add_pooling_layer=False), mean_pooling)


def _minilm_feeds(batch: int) -> Feeds:
    random = np.random.default_rng(0)
    lengths = random.integers(256, 513, (batch, 1))
    return {
        "input_ids": random.integers(0, 30522, (batch, 512)),
        "attention_mask": (np.arange(512) < lengths).astype(np.int64),
    }


def _distilgpt2() -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    def token_scores(body: Any, input_ids: Any, attention_mask: Any, targets: Any) -> Any:
        logits = body(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits
        return logits.log_softmax(-1).gather(-1, targets.unsqueeze(-1)).squeeze(-1)

    return with_head(GPT2LMHeadModel(GPT2Config(n_layer=6)), token_scores)


def _distilgpt2_feeds(batch: int) -> Feeds:
    tokens = np.random.default_rng(0).integers(0, 50257, (batch, 1025))
    return {
        "input_ids": tokens[:, :-1].copy(),
        "attention_mask": np.ones((batch, 1024), np.int64),
        "targets": tokens[:, 1:].copy(),
    }


def _lraspp() -> Any:
    import torch
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    def label_and_confidence(body: Any, image: Any) -> Any:
        confidence, label = body(image)["out"].softmax(1).max(1)
        return label, confidence

    body = lraspp_mobilenet_v3_large(weights=None, weights_backbone=None)
    # With untrained batch norms the signal fades to nothing, and every class ties.
    for module in body.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        body.train()(torch.randn(2, 3, 256, 256))
    return with_head(body, label_and_confidence)


def _lraspp_feeds(batch: int) -> Feeds:
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, 512, 512), np.float32)}


MINILM = Network(_minilm, _minilm_feeds, ("sentence_embedding",), 32)
DISTILGPT2 = Network(_distilgpt2, _distilgpt2_feeds, ("scores",), 8)
LRASPP = Network(_lraspp, _lraspp_feeds, ("label", "confidence"), 8)

EXPORTS = {
    "minilm": Export(MINILM),
    "distilgpt2": Export(DISTILGPT2),
    "distilgpt2-float32": Export(DISTILGPT2, dtype="float32"),
    "lraspp": Export(LRASPP),
    "minilm-opset23": Export(MINILM, opset=23),
    "minilm-opset11": Export(MINILM, opset=11, dtype="float32", dynamo=False),
}


def feeds(name: str, batch: int | None = None) -> Feeds:
    """Inputs for the model `name`, at the benchmark's batch size unless one is given."""
    return _feeds(EXPORTS[name], batch)


def _feeds(recipe: Export, batch: int | None) -> Feeds:
    arrays = recipe.network.feeds(batch or recipe.network.batch)
    return {
        name: array.astype(recipe.dtype) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    }


def export(recipe: Export, path: Path) -> None:
    import torch

    torch.manual_seed(0)
    module = recipe.network.build().eval().to(getattr(torch, recipe.dtype))
    # Tracing runs the model, and float16 is slow on a CPU: a short sequence is enough.
    samples = {
        name: torch.from_numpy(array[:, :16].copy() if array.ndim == 2 else array)
        for name, array in _feeds(recipe, 2).items()
    }
    axes = {
        name: {0: "batch", 1: "sequence"} if sample.ndim == 2 else {0: "batch"}
        for name, sample in samples.items()
    }
    options: dict[str, Any]
    if recipe.dynamo:
        options = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        options = {"dynamic_axes": axes | {name: {0: "batch"} for name in recipe.network.outputs}}
    if recipe.opset < 14:
        # scaled_dot_product_attention cannot be exported below opset 14.
        module.body.set_attn_implementation("eager")
    with torch.no_grad():
        torch.onnx.export(
            module,
            tuple(samples.values()),
            path,
            input_names=list(samples),
            output_names=list(recipe.network.outputs),
            opset_version=recipe.opset,
            dynamo=recipe.dynamo,
            verbose=False,
            **options,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Export the whole-model benchmarks.")
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of {', '.join(EXPORTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - EXPORTS.keys():
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    arguments.outdir.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or EXPORTS:
        path = arguments.outdir / f"{name}.onnx"
        export(EXPORTS[name], path)
        print(path)


if __name__ == "__main__":
    main()
