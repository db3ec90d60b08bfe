"""Files that a plain script made right or wrong on purpose: their verdicts, and who is blamed."""

import copy
import runpy
import warnings

import numpy as np
import onnx
import pytest
import torch
from harness.support import ROOT, examples
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from torch import nn

import everyshape

X = {"inputs": {"x": "float32[n,8]"}, "dims": {"n": (1, 12)}, "shapes": 36}
LAYERS = {
    "linear": lambda: nn.Linear(8, 8),
    "norm": lambda: nn.LayerNorm(8),
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "relu": nn.LeakyReLU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "softmax": lambda: nn.Softmax(-1),
}


def export(model, path, example=(2, 8), edit=None, **options):
    options = {"dynamic_axes": {"x": {0: "n"}}, "dynamo": False, "input_names": ["x"], **options}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(copy.deepcopy(model).eval(), (torch.randn(example),), path, **options)
    if edit:
        graph = onnx.load(path)
        edit(graph.graph)
        onnx.save(graph, path)
    return path


def result_of(model, path, **options):
    return everyshape.check(model, onnx=path, **{**X, **options}).results[0]


@examples(8)
@given(st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=4), st.integers(0, 999))
@pytest.mark.slow
def test_a_random_network_passes_and_one_altered_constant_is_found(warmed, tmp_path_factory, layers, seed):
    def alter(graph):
        weights = [tensor for tensor in graph.initializer if len(tensor.dims) == 2]
        tensor = weights[seed % len(weights)]
        values = numpy_helper.to_array(tensor).copy()
        values.flat[seed % values.size] += 0.02
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(8, 8), *(LAYERS[name]() for name in layers))
    path = tmp_path_factory.mktemp("network") / "model.onnx"
    with warmed():
        assert result_of(model, export(model, path), diagnose=False).status == "pass"
        assert result_of(model, export(model, path, edit=alter), diagnose=False).status == "mismatch"


class TopOfCoarseScores(nn.Module):
    """Nearly every score ties with some others."""

    def forward(self, x):
        return (x * 1.1).round().topk(4).indices


def after_the_output(*nodes, **constants):
    def edit(graph):
        (last,) = (node for node in graph.node if graph.output[0].name in node.output)
        last.output[list(last.output).index(graph.output[0].name)] = "right"
        graph.initializer.extend(numpy_helper.from_array(np.array(v), name) for name, v in constants.items())
        for kind, inputs, output, attributes in nodes:
            graph.node.append(helper.make_node(kind, inputs, [output or graph.output[0].name], **attributes))

    return edit


@pytest.mark.usefixtures("warm")
class TestTies:
    @pytest.mark.parametrize(
        ("edit", "status"),
        [
            (None, "pass"),
            (
                after_the_output(
                    ("Add", ["right", "k"], "sum", {}), ("Mod", ["sum", "m"], "", {}), k=[0, 0, 0, 1], m=8
                ),
                "mismatch",
            ),
            (after_the_output(("Gather", ["right", "at"], "", {"axis": 1}), at=[0, 1, 2, 2]), "mismatch"),
        ],
        ids=["right", "the last is off by one", "one is repeated"],
    )
    def test_a_tie_excuses_only_a_valid_choice(self, tmp_path, edit, status):
        path = export(TopOfCoarseScores(), tmp_path / "m.onnx", edit=edit)
        assert result_of(TopOfCoarseScores(), path, diagnose=False).status == status

    def test_a_repeated_index_is_caught_where_everything_ties(self, tmp_path):
        class Level(nn.Module):
            def forward(self, x):
                return x.abs().clamp(max=0).topk(4).indices

        edit = after_the_output(("Gather", ["right", "at"], "", {"axis": 1}), at=[0, 1, 2, 2])
        assert (
            result_of(Level(), export(Level(), tmp_path / "m.onnx", edit=edit), diagnose=False).status
            == "mismatch"
        )


@pytest.mark.usefixtures("warm")
class TestBlame:
    def test_other_weights_are_named(self, tmp_path):
        exported = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))
        retrained = copy.deepcopy(exported)
        nn.init.normal_(retrained[2].weight)
        found = result_of(retrained, export(exported, tmp_path / "m.onnx"))
        assert found.blame["layer"] == "file"
        assert "other weights than the model: 1 of 4 differ (2.weight)" in " ".join(found.notes)

    def test_a_file_that_a_tool_made_static_is_not_the_runtimes_fault(self, tmp_path):
        def fix_the_rows(graph):
            graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4

        model = nn.Linear(8, 3)
        found = result_of(model, export(model, tmp_path / "m.onnx", edit=fix_the_rows))
        assert (found.verdict, found.blame["layer"]) == ("fail at run", "file")

    def test_a_split_with_frozen_sizes_is_not_the_runtimes_fault(self):
        class Split(nn.Module):
            def forward(self, x):
                return x.split(5)[1] * 2

        options = {**X, "dims": {"n": (6, 10)}, "example": {"n": 8}}
        (found,) = everyshape.check(Split(), exporter="torchscript", **options).results
        assert (found.verdict, found.blame["layer"]) == ("fail at run", "translation")

    def test_a_dynamo_file_is_blamed_as_its_own_export_is(self, tmp_path):
        chunk = runpy.run_path(ROOT / "examples" / "model.py")["Chunk"]()
        dims = ({0: torch.export.Dim("batch", max=4), 1: torch.export.Dim("t", max=40)},)
        path = export(
            chunk, tmp_path / "m.onnx", (2, 7, 8), dynamo=True, dynamic_axes=None, dynamic_shapes=dims
        )
        spec = {"inputs": {"x": "float32[batch,t,8]"}, "dims": {"batch": (1, 4), "t": (1, 40)}}
        found = result_of(f"{ROOT}/examples/model.py:Chunk", path, **spec)
        assert (found.blame["layer"], found.blame["node"], found.operation) == (
            "translation",
            "Div",
            "floor_divide of sizes",
        )
