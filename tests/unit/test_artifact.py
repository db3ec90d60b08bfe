"""The graph reader on hand-built graphs, in this process."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.graph import GraphInput
from everyshape.worker.graph import Service

READER = Service()
HEADER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
X = {"x": np.ones(4, np.float32)}
IF = """
    yes = Constant<value = bool {1}>()
    y = If(yes) <then_branch = a () => (float[n] t) { BODY },
                 else_branch = b () => (float[n] e) { e = Identity(x) }>
"""
LOOP = """
    once = Constant<value = int64 {1}>()
    yes = Constant<value = bool {1}>()
    y = Loop(once, yes, x) <body = a (int64 i, bool go, float[n] s) => (bool on, float[n] t) {
        on = Identity(go) BODY
    }>
"""
PLAIN = "BODY y = Identity(t)"


def in_graph(nodes):
    return f"g (float[n] x) => (float[n] y) {{ {nodes} }}"


def in_function(nodes):
    return in_graph("y = local.outer(x)") + (
        f"{FUNCTION} outer (x) => (y) {{ y = local.inner(x) }} {FUNCTION} inner (x) => (y) {{ {nodes} }}"
    )


PLACES = {
    "graph": in_graph(PLAIN),
    "if": in_graph(IF),
    "loop": in_graph(LOOP),
    "function": in_function(PLAIN),
    "if in a function": in_function(IF),
    "loop in a function": in_function(LOOP),
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


def parse(text, body=""):
    return onnx.parser.parse_model(HEADER + text.replace("BODY", body))


@pytest.fixture
def write(tmp_path):
    def write(model):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return str(tmp_path / "model.onnx")

    return write


def session(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def test_declarations_are_read(write):
    model = parse(
        "g (float[n, 3, ?] x, int64[] k, float[1] w) => (double[n] y) <float[1] w = {2}> { y = Cast<to = 11>(x) }"
    )
    artifact = READER.describe(write(model))
    assert artifact.inputs == {"x": GraphInput("float32", ["n", 3, None]), "k": GraphInput("int64", None)}
    assert (artifact.output_dims, artifact.output_dtypes) == ({"y": ["n"]}, {"y": "float64"})
    assert (artifact.opset, artifact.precision, artifact.weight_count) == (18, "float32", 1)


@everywhere
def test_a_random_node_is_found_and_fixed(write, place):
    path = write(parse(place, "t = RandomUniformLike<low = 2.0, high = 3.0>(x)"))
    assert len(READER.describe(path).random_nodes) == 1
    READER.fix_random_nodes(path)
    assert READER.describe(path).random_nodes == []
    fixed = session(path)
    first, second = fixed.run(None, X)[0], fixed.run(None, X)[0]
    assert np.array_equal(first, second)
    assert ((first >= 2) & (first < 3)).all()


@everywhere
@pytest.mark.parametrize(
    ("body", "precision"),
    [
        ("t = Neg(x)", "float32"),
        ("h = Cast<to = 10>(x) t = Cast<to = 1>(h)", "float16"),
        ("q, scale, zero = DynamicQuantizeLinear(x) t = DequantizeLinear(q, scale, zero)", "int8"),
    ],
)
def test_precision_is_the_narrowest_anywhere(write, place, body, precision):
    assert READER.describe(write(parse(place, body))).precision == precision


@everywhere
def test_a_table_is_traced_to_the_input_that_indexes_it(write, place):
    body = "w = Constant<value = float[3] {1, 2, 3}>() k = Cast<to = 7>(x) t = Gather(w, k)"
    artifact = READER.describe(write(parse(place, body)))
    assert (artifact.tables, artifact.weight_sizes) == ({"x": 3}, {3})
    assert "Gather" in artifact.operators


def test_a_function_takes_its_attributes_from_the_call(write):
    function = f"{FUNCTION} cast <kind> (x) => (y) {{ h = Cast<to: int = @kind>(x) y = Cast<to = 1>(h) }}"
    path = write(parse(in_graph("y = local.cast<kind = 16>(x)") + function))
    assert READER.describe(path).precision == "bfloat16"


def test_a_function_that_is_never_called_does_not_count(write):
    path = write(parse(in_graph("y = Neg(x)") + FUNCTION + "f (x) => (y) { y = RandomNormalLike(x) }"))
    assert READER.describe(path).operators == {"Neg"}


def test_a_function_with_another_opset_is_followed(write):
    model = parse(PLACES["function"], "w = Constant<value = float[2] {1, 2}>() t = Gather(w, x)")
    model.functions[1].opset_import[0].version = 17
    assert READER.describe(write(model)).tables == {"x": 2}


def test_a_recursive_function_is_still_read(write):
    path = write(parse(PLACES["function"], "r = RandomNormalLike(x) t = local.outer(r)"))
    assert READER.describe(path).random_nodes == ["RandomNormalLike"]


def with_external_constant(location, length=8):
    model = parse(PLACES["function"], "w = Constant<value = float[2] {1, 2}>() t = Add(x, w)")
    tensor = model.functions[1].node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "length": str(length)}.items():
        tensor.external_data.add(key=key, value=value)
    return model


def test_external_data_in_a_function_is_listed_and_hashed(write, tmp_path):
    path, digests = write(with_external_constant("w.bin")), set()
    for byte in (b"a", b"b"):
        (tmp_path / "w.bin").write_bytes(byte * 8)
        artifact = READER.describe(path)
        assert artifact.data_files == ["w.bin"]
        digests.add(artifact.digest)
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("location", "length", "message"),
    [("gone.bin", 8, "is missing"), ("../w.bin", 8, "outside its folder"), ("w.bin", 9, "cut short")],
)
def test_bad_external_data_in_a_function_is_refused(write, tmp_path, location, length, message):
    (tmp_path / "w.bin").write_bytes(bytes(8))
    with pytest.raises(LibraryError, match=message):
        READER.describe(write(with_external_constant(location, length)))


@pytest.mark.parametrize(("contents", "message"), [(b"", "holds no graph"), (b"no protobuf", "DecodeError")])
def test_a_damaged_file_is_refused(tmp_path, contents, message):
    (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(LibraryError, match=message):
        READER.describe(str(tmp_path / "bad.onnx"))


def test_a_name_that_is_written_twice_is_left_to_the_runtime(write):
    assert READER.describe(write(parse(in_graph("y = Neg(x) y = Abs(x)")))).operators == {"Neg", "Abs"}


def test_maps_and_sparse_constants_are_read(write):
    model = parse("g (float[n] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap(x) }")
    values, indices = numpy_helper.from_array(X["x"], "w"), numpy_helper.from_array(np.arange(4))
    sparse = helper.make_sparse_tensor(values, indices, [8])
    model.graph.node.append(helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    artifact = READER.describe(write(model))
    assert (artifact.output_dtypes, artifact.operators) == ({"y": "undefined"}, {"ZipMap", "Constant"})


def test_nodes_are_listed_in_the_order_that_exposing_indexes(write, tmp_path):
    nodes = "first = local.f(x)" + IF.replace("BODY", "t = Abs(first)")
    path = write(parse(in_graph(nodes) + FUNCTION + "f (x) => (y) { h = Neg(x) y = Add(h, h) }"))
    listed = READER.list_nodes(path)
    assert [node.outputs for node in listed] == [["first"], ["yes"], ["y"]]
    assert listed[2].inputs == ["yes", "first", "x"]
    READER.expose_values(path, cut := str(tmp_path / "cut.onnx"), [0], ["first"])
    assert session(cut).run(None, X)[0].tolist() == [-2] * 4


@everywhere
def test_jitter_moves_a_result_by_a_few_roundings(write, tmp_path, place):
    READER.jitter(write(parse(place, "t = Exp(x)")), moved := str(tmp_path / "moved.onnx"))
    result = session(moved).run(None, {"x": np.ones(256, np.float32)})[0]
    assert len(set(result)) > 1
    assert np.allclose(result, np.e, rtol=32 * np.finfo(np.float32).eps, atol=0)


def test_stripping_reaches_into_functions(write, tmp_path):
    model = parse(PLACES["if in a function"], "t = Neg(x)")
    model.functions[1].node[1].attribute[0].g.node[0].doc_string = "private"
    READER.strip(write(model), str(tmp_path / "bare.onnx"))
    assert b"private" not in (tmp_path / "bare.onnx").read_bytes()
