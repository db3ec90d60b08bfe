import contextlib
import inspect

import pytest
from harness.support import examples
from hypothesis import given
from hypothesis import strategies as st

from everyshape import Case
from everyshape.load.case import load_case
from everyshape.sources.case_reader import CaseFileError, read_case

GOOD = '''"""A summary."""
raise SystemExit("the host must not run this file")
class Model: ...
SIZES = (1, 8)
case = Case(
    Model,
    inputs={"x": "float32[n]"},
    dims={"n": SIZES},
)
'''
DOUBLING = "a0 = 1\n" + "".join(f"a{n + 1} = [a{n}, a{n}]\n" for n in range(60))
CHAIN = "a0 = 1\n" + "".join(f"a{n + 1} = a{n}\n" for n in range(5000))
values = st.recursive(
    st.none() | st.integers(-1, 9) | st.sampled_from([1.5, True, b"x", "", "x", "n", "n < 4", "float32[n]"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["x", "n", 0]), inner, max_size=2)
    ),
    max_leaves=4,
)


def read(folder, text):
    (folder / "one.py").write_text(text)
    return read_case(folder / "one.py", "own/one")


def test_a_case_is_read_without_being_run(tmp_path):
    subject = read(tmp_path, GOOD)
    assert (subject.summary, subject.case.signature.domain.ranges) == ("A summary.", {"n": (1, 8)})


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("class Model: ...", "class Model", "3: syntax error"),
        ("    Model,", "    Modle,", "6: 'Modle' is not defined in this file: did you mean 'Model'"),
        ("float32[n]", "float32[n", "7: input 'x': cannot read the tensor spec"),
        ("(1, 8)", "(8, 1)", "8: the range 8..1 of dim 'n' is backwards"),
        ("(1, 8)", "sizes()", r"4: `sizes\(\)` must be a literal"),
        ("dims=", "dim=", "8: Case has no argument 'dim': did you mean 'dims'"),
        ("case = ", "other = ", "1: no `case = Case"),
        pytest.param("A summary.", "x" * 10**6, "1: a case file may have 1000000 bytes", id="large"),
        pytest.param(
            "SIZES = (1, 8)", DOUBLING + "SIZES = a60", r"\d+: .* may hold 20000 values", id="doubling"
        ),
        pytest.param("SIZES = (1, 8)", CHAIN + "SIZES = a5000", r"\d+: .* nest too deeply", id="chain"),
    ],
)
def test_a_broken_case_is_named_with_its_line(tmp_path, old, new, error):
    with pytest.raises(CaseFileError, match=rf"one\.py:{error}"):
        read(tmp_path, GOOD.replace(old, new))


@examples(400)
@given(st.sampled_from(list(inspect.signature(Case).parameters)), values)
def test_any_argument_is_refused_or_gives_a_usable_case(tmp_path_factory, name, value):
    arguments = {
        "module": "Model",
        "inputs": "{'x': 'float32[n]'}",
        "dims": "{'n': (1, 8)}",
        name: repr(value),
    }
    call = ", ".join(f"{key}={text}" for key, text in arguments.items())
    with contextlib.suppress(CaseFileError):
        subject = read(tmp_path_factory.getbasetemp(), f"class Model: ...\ncase = Case({call})")
        assert load_case(subject).model_spec().signature.example in subject.case.signature.domain


def test_a_tuple_among_the_constants_stays_one(tmp_path):
    subject = read(tmp_path, GOOD.replace("    dims=", '    constants={"size": (SIZES, [2])},\n    dims='))
    assert load_case(subject).model_spec().constants == {"size": ((1, 8), [2])}
