"""The spec language. Python's own arithmetic and a brute-force walk are the references."""

import contextlib
import itertools
import pickle

import pytest
from harness.support import examples
from hypothesis import assume, given
from hypothesis import strategies as st

from everyshape.spec.domain import Domain, parse_range
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression, bounds
from everyshape.spec.quantities import byte_count, seconds
from everyshape.spec.signature import Signature
from everyshape.spec.tensors import parse_tensor


def joined(template, *parts):
    return st.builds(
        template.format, *(st.sampled_from(p.split()) if isinstance(p, str) else p for p in parts)
    )


numbers = st.recursive(
    st.sampled_from("ab") | st.integers(0, 9).map(str),
    lambda inner: (
        joined("({} {} {})", inner, "+ - * // %", inner)
        | joined("{}({}, {})", "min max", inner, inner)
        | joined("(-{})", inner)
    ),
    max_leaves=5,
)
conditions = st.recursive(
    joined("{} {} {}", numbers, "< <= == != > >=", numbers)
    | joined("{} < {} <= {}", numbers, numbers, numbers),
    lambda inner: joined("({} {} {})", inner, "and or", inner) | joined("(not {})", inner),
    max_leaves=3,
)
spans = st.tuples(st.integers(0, 9), st.integers(0, 5)).map(lambda pair: (pair[0], sum(pair)))
boxes = st.fixed_dictionaries({"a": spans, "b": spans})
PIECES = "a b min max not and if lambda __x 0 7 1e9 99999999999 - + * ** // / % < == = ( ) [ ] , . .. : ' \\ \0 \n é"
noise = st.lists(st.sampled_from([*PIECES.split(" "), " "]), max_size=12).map("".join) | st.text(max_size=12)


def every_point(box):
    ranges = [range(low, high + 1) for low, high in box.values()]
    return [dict(zip(box, sizes, strict=True)) for sizes in itertools.product(*ranges)]


def in_python(text, sizes):
    try:
        return int(eval(text, dict(sizes)))
    except ZeroDivisionError:
        return None


@examples(150)
@given(numbers | conditions, boxes)
def test_an_expression_means_what_it_does_in_python_and_stays_within_its_bounds(text, box):
    expression = Expression(text)
    low, high = bounds(expression.tree, box)
    for sizes in every_point(box):
        expected = in_python(text, sizes)
        assert expression.holds(sizes) == bool(expected)
        if expected is not None:
            assert low <= expression(sizes) == expected <= high


@examples(100)
@given(numbers, st.integers(0, 50))
def test_a_linear_form_equals_its_expression(text, size):
    linear = Expression(text).linear()
    assume(linear)
    name, slope, offset = linear
    assert slope * size + offset == in_python(text, {name: size})


@examples(100)
@given(conditions, boxes, st.fixed_dictionaries({"a": st.integers(0, 15), "b": st.integers(0, 15)}))
def test_a_domain_has_just_the_points_that_satisfy_its_condition(text, box, wanted):
    domain = Domain(box, [Expression(text)])
    expected = [sizes for sizes in every_point(box) if in_python(text, sizes)]
    assert domain.points(len(expected)) == expected
    assert not expected or domain.points(len(expected) - 1) is None
    assert domain.nearest(wanted) in (expected or [None])
    assert domain.nearest(wanted, hold=["a"]) in ([p for p in expected if p["a"] == wanted["a"]] or [None])


@examples(100)
@given(numbers, conditions, boxes)
def test_a_signature_has_a_valid_example_and_survives_the_trip_to_a_worker(axis, where, box):
    possible = [p for p in every_point(box) if in_python(where, p) and in_python(f"{axis} >= 0", p)]
    arguments = ({"x": f"float32[a, b, {axis}]"}, box, [where])
    if not possible:
        with pytest.raises(InputError, match="no shape was found"):
            Signature(*arguments)
        return
    signature = Signature(*arguments)
    assert signature.example in possible
    assert Signature(**signature.to_json()).to_json() == signature.to_json()


def test_the_example_avoids_sizes_that_an_export_would_specialise_on():
    sizes = Signature({"x": "float32[b, h, w]"}, {"b": (0, 4), "h": (1, 4), "w": (1, 4)}).example
    assert sorted(sizes.values()) == [2, 3, 4]


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("float32[b, 3, min(n, 4)]", "float32", (2, 3, 4)),
        ("torch.half[14*n,]", "float16", (70,)),
        ("bool[]", "bool", ()),
        ("int64[b, n]:0..30521", "int64", (2, 5)),
        ("mask[b, b+n]", "int64", (2, 7)),
    ],
)
def test_tensor_specs(text, dtype, shape):
    tensor = parse_tensor(text)
    assert (tensor.dtype, tensor.shape_at({"b": 2, "n": 5})) == (dtype, shape)


def test_ranges_and_quantities_as_people_type_them():
    assert {parse_range("h", text) for text in ["4..40", "4-40", "[4, 40]", (4, 40), range(4, 41)]} == {
        (4, 40)
    }
    assert (seconds("5m"), seconds("90"), byte_count("1.5G")) == (300, 90, 3 * 2**29)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"inputs": {"x": "flaot32[n]"}}, "did you mean 'float32'"),
        ({"inputs": {"x": "float32[n, -1]"}}, "give it a name"),
        ({"inputs": {"x": "float32[n/2]"}}, "write //"),
        ({"inputs": {"x": "float32[n, h]"}}, "dim 'h' has no range"),
        ({"inputs": {"x": "int8[n]:0..200"}}, "do not fit int8"),
        ({"dims": {"n": "9..2"}}, "backwards"),
        ({"where": ["n = 2"]}, "write =="),
        ({"where": ["__import__('os').getcwd() > n"]}, "use only names"),
        ({"example": {"n": 99}}, "within 1..8"),
        ({"inputs": {"x": "float32[" + "n+" * 10**6 + "n]"}}, "may have 1000 characters"),
        ({"inputs": {"x": "float32[" + "n," * 17 + "]"}}, "may have 16 axes"),
        ({"inputs": {f"x{i}": "float32[n]" for i in range(257)}}, "may be 256 inputs"),
        ({"where": ["-" * 900 + "n < 0"]}, "may nest 32 deep"),
        ({"where": ["(" * 400 + "n < 0" + ")" * 400]}, "cannot read the expression"),
        ({"where": ["n > 0"] * 65}, "may have 64 conditions"),
        ({"dims": {"n": (1, 2**31)}}, "must lie within"),
        (
            {"dims": {"n": (1, 2**30)}, "where": ["n * n % 4 == 2" + " and n - n < 1" * 60] * 64},
            "no shape was",
        ),
    ],
)
def test_a_bad_spec_is_refused_with_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        Signature(**{"inputs": {"x": "float32[n]"}, "dims": {"n": (1, 8)}, **change})


@examples(400)
@given(st.sampled_from(["{}", "float32[a, {}]", "int64[a]:{}", "float16[a]:{}", "range", "where"]), noise)
def test_any_text_is_refused_or_gives_a_usable_signature(place, text):
    spec = place.format(text) if "{}" in place else "float32[a]"
    with contextlib.suppress(InputError):
        signature = Signature(
            {"x": spec}, {"a": text if place == "range" else "1..5"}, [text] * (place == "where")
        )
        assert signature.example in signature.domain
        assert min(signature.inputs["x"].shape_at(signature.example)) >= 0


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("[4,7)", [4, 5, 6]),
        ("(4, 7]", [5, 6, 7]),
        ("[4..7)", [4, 5, 6]),
        ("(4, 7)", [4, 5, 6, 7]),
        ("[4,7]", [4, 5, 6, 7]),
        ("224,256", [224, 256]),
        ("384, 0, 224", [0, 224, 384]),
    ],
)
def test_half_open_ranges_and_lists_of_sizes(text, sizes):
    signature = pickle.loads(pickle.dumps(Signature({"x": "float32[n]"}, {"n": text})))
    assert [point["n"] for point in signature.domain.points(99)] == sizes


@pytest.mark.parametrize(("text", "cause"), [("1,024", "no thousands separator"), ("[4,4)", "backwards")])
def test_sizes_that_could_be_misread_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_range("n", text)
