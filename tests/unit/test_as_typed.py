"""The graph that rounds each result to its type, held to ONNX's reference evaluator."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, parser
from onnx.reference import ReferenceEvaluator

from everyshape.precision import keep_float32
from everyshape.repair.precision import fewest
from everyshape.worker.graph_types import as_typed

FLOAT16, BFLOAT16 = 10, 16
# Each of these is exact but for the rounding of its result, so both sides must give the same bits.
STEPS = [
    "Add({0}, k)",
    "Mul({0}, {0})",
    "Mul({0}, k)",
    "Sub({0}, h)",
    "Div({0}, k)",
    "Neg({0})",
    "Max({0}, h)",
]


def graph(body, kind=FLOAT16, imports=""):
    return parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17{imports}]> g (float[n,8] x) => (float[n,8] y) <float c = {{37.3}}> '
        f"{{ h = Cast<to={kind}>(x)\nk = Cast<to={kind}>(c)\n{body}\ny = Cast<to=1>(last) }}"
    )


def run(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def draw(seed=0):
    return np.random.default_rng(seed).standard_normal((5, 8), np.float32) * 9


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6), st.sampled_from([FLOAT16, BFLOAT16]))
def test_the_optimiser_leaves_every_rounding_in_place(steps, kind):
    names = ["h", *(f"v{number}" for number in range(len(steps) - 1)), "last"]
    model = graph(
        "\n".join(f"{names[i + 1]} = {step.format(names[i])}" for i, step in enumerate(steps)), kind
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            run(as_typed(model), draw()), ReferenceEvaluator(model).run(None, {"x": draw()})[0]
        )


def test_branches_loops_and_nodes_out_of_order_round_too():
    model = graph(
        """n = Constant<value = int64 {3}>()
        yes = Constant<value = bool {1}>()
        last = Loop(n, yes, h) <body = b (int64 i, bool go, float16[n,8] v) => (bool on, float16[n,8] u) {
            on = Identity(go)
            u = If(go) <then_branch = t () => (float16[n,8] r) { s = Mul(v, k) r = Add(s, h) },
                        else_branch = e () => (float16[n,8] q) { q = Neg(v) }> }>"""
    )
    with np.errstate(all="ignore"):
        right = ReferenceEvaluator(model).run(None, {"x": draw()})[0]
    model.graph.node.reverse()
    assert np.isinf(right).any()
    np.testing.assert_array_equal(run(as_typed(model), draw()), right)


def test_the_nodes_behind_a_runtimes_own_operator_round_too():
    model = graph(
        "g = com.microsoft.Gelu(h)\nq = Mul(g, k)\ns = Mul(q, q)\nlast = Sqrt(s)",
        imports=', "com.microsoft": 1',
    )
    assert np.isinf(run(as_typed(model), draw())).any()


def test_a_sum_inside_one_node_is_not_rounded_term_by_term():
    model = graph("axis = Constant<value = int64 {0}>()\nlast = CumSum(h, axis)")
    assert run(as_typed(model), np.ones((4000, 8), np.float32))[-1, 0] == 4000


def test_16_bit_inputs_and_outputs_stay_so():
    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float16[n,8] x) => (float16[n,8] y) { s = Mul(x, x) y = Sqrt(s) }'
    )
    got = run(as_typed(model), np.full((1, 8), 300, np.float16))
    assert (got.dtype, np.isinf(got).all()) == (np.float16, True)


def test_a_node_that_is_not_there_cannot_be_kept():
    model = graph("last = Mul(h, h)")
    assert helper.get_node_attr_value(model.graph.node[0], "to") == FLOAT16
    onnx.checker.check_model(keep_float32(model, None, ["last"]), full_check=True)
    with pytest.raises(LookupError, match="no node 'lost'"):
        keep_float32(model, None, ["lost"])


@settings(max_examples=40, derandomize=True)
@given(st.sets(st.integers(0, 39), max_size=5))
def test_the_fewest_are_those_that_are_needed(needed):
    wanted = set(map(str, needed))
    groups = [[str(n) for n in range(start, start + 20)] for start in (0, 20)]
    assert fewest(groups, wanted.issubset, float("inf")) == wanted


def test_of_two_that_would_each_do_the_later_groups_stays():
    assert fewest([["heavy"], ["light"]], bool, float("inf")) == {"light"}
