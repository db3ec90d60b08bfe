import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from workarounds.agreement import repeatable

from everyshape import workarounds

forms = st.sampled_from([int, torch.tensor])


@repeatable
@given(st.integers(-(2**40), 2**40), st.integers(-99, 99).filter(bool), forms, forms)
def test_division_rounds_as_python_does(dividend, divisor, first_form, second_form):
    arguments = first_form(dividend), second_form(divisor)
    assert int(workarounds.floor_divide(*arguments)) == dividend // divisor
    assert int(workarounds.remainder(*arguments)) == dividend % divisor
    assert int(workarounds.ceil_divide(*arguments)) == math.ceil(Fraction(dividend, divisor))


@pytest.mark.parametrize("divide", [workarounds.floor_divide, workarounds.ceil_divide, workarounds.remainder])
def test_division_rejects_zero_and_fractions(divide):
    with pytest.raises(ZeroDivisionError, match="divisor is zero"):
        divide(torch.tensor(3), 0)
    with pytest.raises(TypeError, match="divisor must be an integer"):
        divide(3, 0.5)
    with pytest.raises(TypeError, match="dividend must be an integer"):
        divide(torch.tensor(3.0), 2)
