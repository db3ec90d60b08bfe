"""Which of a model's tensors each name of a graph stands for."""

import numpy as np
import pytest

from everyshape.engine.binding import bind_foreign_graph, pair_up, swapped_names
from everyshape.protocol.graph import Artifact, GraphInput
from everyshape.protocol.tensor import Tensor
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature

SIGNATURE = Signature({"ids": "int64[n]", "pixels": "float32[n,3]"}, {"n": (1, 4)})
IDS, PIXELS = GraphInput("int64", ["n"]), GraphInput("float32", ["n", 3])


def bind(inputs, outputs=("y",), ours=("0",), mapped=None):
    graph = Artifact("model.onnx", 17, inputs, list(outputs), "torchscript", {}, [], "digest")
    return bind_foreign_graph(SIGNATURE, graph, ours, ours, mapped or {})


def test_a_map_comes_before_a_name_and_a_name_before_the_order():
    pairs = pair_up(["a", "Input_IDs", "b"], ["x", "y", "input_ids"], {"b": "x"})
    assert (pairs.named, pairs.by_order) == ({"b": "x", "Input_IDs": "input_ids"}, {"a": "y"})


def test_unnamed_inputs_go_to_those_that_they_fit_and_are_marked_as_guessed():
    binding = bind({"a": PIXELS, "b": IDS})
    assert (binding.inputs, binding.guessed >= {"a", "b"}) == ({"a": "pixels", "b": "ids"}, True)


def test_a_narrower_dtype_is_cast_on_the_way_in():
    binding = bind({"ids": GraphInput("int32", ["n"]), "pixels": GraphInput("float16", ["n", 3])})
    fed = binding.feed(
        {"ids": Tensor.of(np.ones(2, np.int64)), "pixels": Tensor.of(np.ones((2, 3), np.float32))}
    )
    assert [tensor.array.dtype for tensor in fed.values()] == [np.int32, np.float16]


def test_outputs_are_put_in_the_models_order_and_those_left_over_are_known():
    ours = ["logits", "past_key_values.layers[0].keys", "hidden"]
    binding = bind({"ids": IDS, "pixels": PIXELS}, ["present.0.key", "logits"], ours)
    assert (binding.outputs, binding.lacking(ours)) == ([ours[1], "logits"], ["hidden"])
    assert bind({"ids": IDS}, ["logits", "extra"], ["logits"]).outputs == ["logits", None]


@pytest.mark.parametrize(
    ("inputs", "mapped", "phrase"),
    [
        ({"a": IDS, "b": PIXELS, "c": IDS}, {}, "give one input for each"),
        ({"a": IDS}, {}, "say which is which with --map"),
        ({"ids": PIXELS, "pixels": PIXELS}, {}, "takes ids as float32"),
        ({"a": IDS, "b": PIXELS}, {"a": "ids", "b": "ids"}, "binds 'ids' twice"),
    ],
)
def test_what_cannot_be_bound_is_refused(inputs, mapped, phrase):
    with pytest.raises(InputError, match=phrase):
        bind(inputs, mapped=mapped)


def test_names_that_were_given_to_each_other_are_told():
    assert swapped_names({"left": "right", "right": "left"}) == {"left": "left", "right": "right"}
    assert swapped_names({"a": "right", "b": "left"}) == {}
