import numpy as np
import onnx_ir as ir
import pytest

from ort_ops.verification.feeds import InvalidInputError
from ort_ops.verification.generation import generate_feeds
from tests.tools.models import parse, with_weights


def generate(inputs, dims=(), shapes=(), body="", seed=0, **weights):
    model = with_weights(parse(f"({inputs}) => () {{ {body} }}"), **weights)
    return generate_feeds(ir.from_proto(model), dict(dims), dict(shapes), seed)


def test_a_text_encoders_inputs_are_valid():
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    feeds = generate(
        ", ".join(f"int64[batch, sequence] {name}" for name in names),
        {"batch": 3},
        body="narrow = Cast<to = 6>(input_ids) embedded = Gather(table, narrow)",
        table=np.zeros((7, 2), np.float32),
    )
    assert {(x.shape, x.dtype.name) for x in feeds.values()} == {((3, 128), "int64")}
    assert set(feeds["input_ids"].flat) == set(range(7))
    assert feeds["attention_mask"].tolist() == [[1] * 128] + [[1] * 96 + [0] * 32] * 2
    assert not feeds["token_type_ids"].any()
    assert feeds["position_ids"].tolist() == [list(range(128))] * 3


@pytest.mark.parametrize("total", ["total_sequence_length", "past_sequence_length + 1"])
@pytest.mark.parametrize(("dims", "past"), [({}, 0), ({"past_sequence_length": 9}, 9)])
def test_a_decoders_mask_covers_its_cache(total, dims, past):
    model = parse(
        "(int64[batch_size, sequence_length] input_ids, int64[batch_size, total] attention_mask,"
        "float16[batch_size, 2, past_sequence_length, 8] key) => () {}"
    )
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = total
    feeds = generate_feeds(ir.from_proto(model), {"sequence_length": 5, **dims}, {})
    assert [x.shape for x in feeds.values()] == [(1, 5), (1, past + 5), (1, 2, past, 8)]


@pytest.mark.parametrize("dims", ["n, num_channels, height, width", "?, ?, ?, ?", "-1, 3, -1, -1"])
def test_images(dims):
    assert generate(f"uint8[{dims}] pixels")["pixels"].shape == (1, 3, 224, 224)


def test_a_whole_shape_also_sizes_the_inputs_that_share_its_dimensions():
    feeds = generate("float[N, M] a, bfloat16[M] b, float[] c", shapes={"a": (2, 3), "c": (4,)})
    assert [x.shape for x in feeds.values()] == [(2, 3), (3,), (4,)]
    assert feeds["b"].dtype == "bfloat16"


def test_scalars_strings_and_weights_listed_as_inputs():
    feeds = generate("int64 trips, bool flag, string[2] text, float[1] w", w=np.ones(1, "f"))
    assert list(feeds) == ["trips", "flag", "text"]
    assert (feeds["trips"], feeds["flag"].dtype) == (1, bool)
    assert [type(text) for text in feeds["text"]] == [str, str]


def test_a_speech_models_lengths_and_factors_are_valid():
    inputs = "int64[batch, phonemes] text, int64[batch] lengths, float[3] scales, float[1] speed"
    feeds = generate(f"{inputs}, int32[1] max_length", {"batch": 2, "phonemes": 9})
    assert [x.tolist() for x in feeds.values()][1:] == [[9, 9], [1, 1, 1], [1], [1]]


def test_the_seed_decides_the_values():
    first, again, other = (generate("float[9] x", seed=seed)["x"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("float[N] x", {"dims": {"M": 1}}, r"no dynamic dimension 'M'; it has \['N'\]"),
        ("float[N] x", {"shapes": {"z": (1,)}}, "no input 'z'"),
        ("float[N, 2] x", {"shapes": {"x": (1, 3)}}, "must have shape"),
        ("float[] x", {}, "no declared shape"),
        ("seq(float[2]) x", {}, "not a tensor"),
    ],
)
def test_what_cannot_be_generated(inputs, options, message):
    with pytest.raises(InvalidInputError, match=message):
        generate(inputs, **options)
