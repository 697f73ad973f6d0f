"""Writes the small ONNX models in models/.

    python scripts/generate_models.py [FOLDER]

ops/ has each op by type and opset family, heads/ the ends of common networks, and exporters/ one
model for each form in which exporters write attention, pooling and scoring.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

FLOATS = {"float16": "float16", "bfloat16": "bfloat16", "float32": "float", "float64": "double"}
SUMMED_INTEGERS = ("int32", "int64", "uint32", "uint64")
NARROW_INTEGERS = ("int8", "int16", "uint8", "uint16")

Models = Iterator[tuple[str, onnx.ModelProto]]


def build(text: str, opset: int = 20, **initializers: Any) -> onnx.ModelProto:
    ir_version = 6 if opset < 13 else 9
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}], producer_name: "ort-ops">'
    model = onnx.parser.parse_model(f"{header} main {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in initializers.items()
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def weights(*shape: int) -> np.ndarray[Any, Any]:
    """Irregular values from exact arithmetic, so that every machine writes the same file."""
    counter = np.arange(1, np.prod(shape) + 1).reshape(shape)
    return ((counter * counter * 7919 % 257 - 128) / 256).astype(np.float32)


def op_models() -> Models:
    """Each works along axis 1 of three, where the two families of Softmax differ."""
    sums = FLOATS | {name: name for name in SUMMED_INTEGERS}
    numbers = sums | {name: name for name in NARROW_INTEGERS}
    for opset in (11, 13):
        ops = (
            ("Softmax", FLOATS),
            ("LogSoftmax", FLOATS),
            ("ArgMax", numbers),
            ("ReduceSum", sums),
        )
        for op, types in ops:
            for name, dtype in types.items():
                if name != "bfloat16" or opset >= 13:
                    yield f"{op.lower()}-{name}-opset{opset}", _op_model(op, dtype, opset)


def _op_model(op: str, dtype: str, opset: int) -> onnx.ModelProto:
    result, node, constants = f"{dtype}[a,b,c]", f"{op}<axis = 1>(x)", {}
    if op == "ArgMax":
        result = "int64[a,1,c]"
    elif op == "ReduceSum":
        result, node = f"{dtype}[a,1,c]", "ReduceSum<axes = [1]>(x)"
        if opset >= 13:
            node, constants = "ReduceSum(x, axes)", {"axes": [1]}
    return build(f"({dtype}[a,b,c] x) => ({result} y) {{ y = {node} }}", opset, **constants)


def head_models() -> Models:
    text = """(float[batch,16] features) => (float[batch,10] probabilities, int64[batch] label) {
        logits = Gemm(features, weight, bias)
        probabilities = Softmax(logits)
        label = ArgMax<axis = 1, keepdims = 0>(probabilities)
    }"""
    yield "classifier", build(text, weight=weights(16, 10), bias=weights(10))

    text = """(float[batch,2,sequence,8] q, float[batch,2,8,sequence] k,
               float[batch,2,sequence,8] v, float[batch,1,1,sequence] mask)
              => (float[batch,2,sequence,8] context) {
        products = MatMul(q, k)
        scores = Div(products, scale)
        masked = Add(scores, mask)
        attention = Softmax(masked)
        context = MatMul(attention, v)
    }"""
    yield "attention", build(text, scale=np.float32(4))

    text = """(float[batch,sequence,24] hidden, int64[batch,sequence] mask)
              => (float[batch,24] embedding) {
        column = Unsqueeze(mask, last)
        shape = Shape(hidden)
        expanded = Expand(column, shape)
        weights = Cast<to = 1>(expanded)
        kept = Mul(hidden, weights)
        total = ReduceSum<keepdims = 0>(kept, tokens)
        count = ReduceSum<keepdims = 0>(weights, tokens)
        divisor = Clip(count, tiny)
        embedding = Div(total, divisor)
    }"""
    yield "pooling", build(text, last=[-1], tokens=[1], tiny=np.float32(1e-9))

    text = """(float[batch,3,height,width] image)
              => (int64[batch,height,width] label, float[batch,height,width] confidence) {
        logits = Conv<pads = [1, 1, 1, 1]>(image, filters)
        probabilities = Softmax<axis = 1>(logits)
        confidence = ReduceMax<keepdims = 0>(probabilities, classes)
        label = ArgMax<axis = 1, keepdims = 0>(probabilities)
    }"""
    yield "segmentation", build(text, filters=weights(5, 3, 3, 3), classes=[1])

    text = """(float[batch,12] start) => (float[batch,12] final, int64[3,batch] tokens) {
        final, tokens = Loop(steps, "", start) <body = step (
            int64 index, bool going, float[batch,12] state
        ) => (bool again, float[batch,12] next, int64[batch] token) {
            again = Identity(going)
            logits = MatMul(state, weight)
            token = ArgMax<axis = 1, keepdims = 0>(logits)
            sharpened = Div(logits, temperature)
            next = Softmax(sharpened)
        }>
    }"""
    yield "loop", build(text, steps=3, weight=weights(12, 12), temperature=np.float32(0.25))


def exporter_models() -> Models:
    def attention(
        mask: str, steps: str, dtype: str = "float", opset: int = 20, **constants: Any
    ) -> onnx.ModelProto:
        text = f"""({dtype}[batch,2,queries,8] q, {dtype}[batch,2,8,keys] k,
                    {dtype}[batch,2,keys,8] v, {mask} mask) => ({dtype}[batch,2,queries,8] y) {{
            scores = MatMul(q, k)
            {steps}
            y = MatMul(attention, v)
        }}"""
        return build(text, opset, **constants)

    # BERT through TorchScript: a padding mask, with constants as nodes.
    steps = """
        row = Unsqueeze<axes = [1, 2]>(mask)
        kept = Cast<to = 1>(row)
        one = Constant<value = float {1}>()
        dropped = Sub(one, kept)
        lowest = Constant<value = float {-3.4028234e38}>()
        bias = Mul(dropped, lowest)
        masked = Add(scores, bias)
        attention = Softmax<axis = 3>(masked)"""
    yield "padding-mask-opset11", attention("int64[batch,keys]", steps, opset=11)

    # scaled_dot_product_attention through torch.export, with initializers as constants.
    guard = """
        masked = Add(scores, bias)
        raw = Softmax<axis = -1>(masked)
        undefined = IsNaN(raw)
        attention = Where(undefined, zero, raw)"""
    steps = f"bias = Where(mask, zero, hidden) {guard}"
    for name, dtype in (("float32", "float"), ("float16", "float16")):
        constants = {"zero": np.array(0, name), "hidden": np.array(-np.inf, name)}
        model = attention("bool[batch,1,queries,keys]", steps, dtype, 20, **constants)
        yield f"guarded-attention-{name}", model

    # The same through TorchScript, whose constants are nodes of shape [1].
    steps = "zero = Constant<value = float[1] {0}>() " + guard.replace("bias", "mask")
    yield "guarded-attention-torchscript", attention("float[batch,2,queries,keys]", steps)

    # T5: a position bias for each head, and a softmax in float32.
    steps = """
        biased = Add(mask, scores)
        wide = Cast<to = 1>(biased)
        raw = Softmax<axis = -1>(wide)
        attention = Cast<to = 10>(raw)"""
    yield "position-bias-float16", attention("float16[1,2,queries,keys]", steps, "float16")

    # piper: the weights' shape is read too.
    steps = """
        masked = Where(mask, fill, scores)
        raw = Softmax<axis = 3>(masked)
        shape = Shape(raw)
        attention = Reshape(raw, shape)"""
    mask = "bool[batch,1,queries,keys]"
    yield "softmax-feeds-shape", attention(mask, steps, opset=15, fill=np.float32(-1e4))

    # torch.export sums float16 in float32.
    text = """(float16[batch,sequence,24] hidden, int64[batch,sequence] mask)
              => (float16[batch,24] embedding) {
        column = Unsqueeze(mask, last)
        shape = Shape(hidden)
        expanded = Expand(column, shape)
        weights = Cast<to = 10>(expanded)
        kept = Mul(hidden, weights)
        wide_kept = Cast<to = 1>(kept)
        wide_total = ReduceSum<keepdims = 0>(wide_kept, tokens)
        total = Cast<to = 10>(wide_total)
        wide_weights = Cast<to = 1>(weights)
        wide_count = ReduceSum<keepdims = 0>(wide_weights, tokens)
        count = Cast<to = 10>(wide_count)
        divisor = Max(count, tiny)
        embedding = Div(total, divisor)
    }"""
    yield "pooling-float16", build(text, last=[-1], tokens=[1], tiny=np.float16(1e-4))

    text = """(float[batch,sequence,8] hidden, int64[batch,sequence] targets)
              => (float[batch,sequence] scores) {
        logits = MatMul(hidden, vocabulary)
        log_probabilities = LogSoftmax<axis = -1>(logits)
        column = Unsqueeze(targets, last)
        picked = GatherElements<axis = -1>(log_probabilities, column)
        scores = Squeeze(picked, last)
    }"""
    yield "token-scores", build(text, vocabulary=weights(8, 37), last=[-1])

    # Kokoro's durations.
    text = """(float[batch,sequence,50] logits, float[1] speed) => (float[batch,sequence] frames) {
        gates = Sigmoid(logits)
        total = ReduceSum<keepdims = 0>(gates, last)
        frames = Div(total, speed)
    }"""
    yield "durations", build(text, last=[-1])


def all_models() -> dict[str, onnx.ModelProto]:
    """By path, relative to the folder."""
    folders = {"ops": op_models(), "heads": head_models(), "exporters": exporter_models()}
    return {
        f"{folder}/{name}.onnx": model
        for folder, models in folders.items()
        for name, model in models
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the small test models.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "models"
    )
    folder = parser.parse_args().folder
    for name, model in all_models().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / name)


if __name__ == "__main__":
    main()
