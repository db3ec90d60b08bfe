"""Each call that an exporter gets wrong without a word is right once it is swapped."""

import io

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional
from torch.nn.utils import rnn

from everyshape import remedies

pytestmark = pytest.mark.filterwarnings("ignore")

RECURRENT = torch.nn.GRU(1, 2).requires_grad_(False)
# Each is given float32[n, 4], rounded so that it has zeros and ties.
TRACED = {
    "right_shift": lambda x: x.long() >> torch.tensor([0, 1, 2, 1]),
    "truncating": lambda x: torch.div(x + 0.5, x.flip(1), rounding_mode="trunc"),
    "flooring": lambda x: x // 0.75,
    "atan2": lambda x: torch.atan2(x, x.flip(1)),
    "softplus": lambda x: functional.softplus(x, 2, 1),
    "equal": lambda x: x + 1.0 * torch.equal(x[0], x[-1]),
    "allclose": lambda x: x + 1.0 * torch.allclose(x[0], x[-1], atol=0.5),
    "any": lambda x: (x / 8).any(1),
    "softmax": lambda x: functional.log_softmax(x, 0, dtype=torch.float64),
    "norm": lambda x: torch.linalg.norm(x[:, 0], keepdim=True),
    "std": lambda x: x.std(0, correction=2),
    "cosine": lambda x: functional.cosine_similarity(x, x[:, :1] + 0.5),
    "pairwise": lambda x: functional.pairwise_distance(x, x.flip(1), p=1, eps=0.1),
    "index_put": lambda x: x.index_put((x[:, 0] < 1,), x[0], accumulate=True),
    "circular": lambda x: functional.pad(x[None], (1, -2), "circular"),
    "unbatched": lambda x: functional.adaptive_avg_pool2d(x[None].repeat(2, 1, 1), 1),
    "divisor": lambda x: functional.avg_pool2d(x[None, None], 3, 1, 1, divisor_override=2),
    "padding_only": lambda x: functional.max_pool2d(x[None, None], 2, 1, 1, 2),
    "negative_dim": lambda x: x[None].repeat_interleave(2, -2)[None].transpose(-1, -2),
    "short_rows": lambda x: rnn.pad_packed_sequence(
        RECURRENT(rnn.pack_padded_sequence(x[..., None], torch.ones_like(x[0]).long()))[0]
    )[0],
    "empty_bag": lambda x: functional.embedding_bag(
        x[:, 0].abs().long(), torch.arange(40.0).reshape(20, 2), torch.tensor([0, 1]), mode="max"
    ),
}
CAPTURED = {
    "erfcx": lambda x: torch.special.erfcx(x * 0.7),
    "full": lambda x: x + x.new_full((4,), 0.1, dtype=torch.float64),
    "matrix_power": lambda x: torch.matrix_power(x.reshape(-1, 2, 2), 0),
    "tensor_split": lambda x: torch.stack([piece.sum() for piece in x.tensor_split(3)]),
}


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def is_right(function, dynamo, *chosen):
    torch.manual_seed(0)
    file, example = io.BytesIO(), (torch.randn(5, 4) * 2).round() + 0.0
    dims = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": [0]}, "opset_version": 17}
    with remedies.applied(*chosen):
        program = torch.onnx.export(
            Calls(function).eval(),
            (example,),
            None if dynamo else file,
            input_names=["x"],
            dynamo=dynamo,
            **dims,
        )
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString() if dynamo else file.getvalue()
    )
    for rows in range(1, 10):
        x = (torch.randn(rows, 4) * 2).round() + 0.0
        given, expected = session.run(None, {"x": x.numpy()})[0], function(x).numpy()
        tolerance = 1e-12 if expected.dtype == np.float64 else 1e-5
        if given.shape != expected.shape or not np.allclose(
            given, expected, tolerance, tolerance, equal_nan=True
        ):
            return False
    return True


@pytest.mark.parametrize("name", TRACED)
def test_under_the_tracer(name):
    assert is_right(TRACED[name], False, remedies.Swap())
    assert not is_right(TRACED[name], False)


def test_the_tracer_takes_the_steps_that_number_packed_sequences():
    assert is_right(lambda x: (x.diff(dim=0, prepend=x[:1] - 1) != 1).cumsum(-1), False, remedies.Swap())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.bool])
def test_a_triangle_of_a_type_that_has_no_kernel_loads(dtype):
    assert is_right(lambda x: torch.triu(x.abs().to(dtype), diagonal=-1).tril(1), False, remedies.Swap())


@pytest.mark.parametrize("name", CAPTURED)
def test_under_dynamo(name):
    assert is_right(CAPTURED[name], True, remedies.Swap())
