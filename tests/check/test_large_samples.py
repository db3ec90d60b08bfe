"""Small files of samples that declare, or expand to, more than may be read."""

import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
import torch
from onnx import parser

pytestmark = pytest.mark.usefixtures("warm")

HUGE = 10**13
TOO_LARGE = "larger than 1 GiB"


@pytest.fixture
def refused(command, tmp_path):
    """Assert that a sample is refused with a phrase, and that the host has allocated little by then."""
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    onnx.save(parser.parse_model(text), tmp_path / "model.onnx")

    def check(sample, phrase):
        tracemalloc.start()
        try:
            ran = command(tmp_path / "model.onnx", "--samples", sample)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        ran.assert_refused(phrase, sample.name)
        assert peak < 2**26

    return check


def header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_2_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        (header((HUGE,)), TOO_LARGE),
        (header((2**32, 2**32)), TOO_LARGE),
        (header((10**30,)), TOO_LARGE),
        (header((-HUGE, -1)), TOO_LARGE),
        (header((0, HUGE)), TOO_LARGE),
        (header((9,), "|V1000000000"), TOO_LARGE),
        (header((2**27,)), "cannot read the sample"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "cannot read the sample"),
    ],
    ids=["long", "overflow", "beyond int64", "negative", "empty", "wide items", "cut short", "long header"],
)
def test_a_numpy_header_is_not_believed(refused, tmp_path, contents, phrase):
    (tmp_path / "x.npy").write_bytes(contents)
    with zipfile.ZipFile(tmp_path / "s.npz", "w") as archive:
        archive.writestr("x.npy", contents)
    refused(tmp_path / "x.npy", phrase)
    refused(tmp_path / "s.npz", phrase)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """An archive of a few MiB with two arrays of 520 MiB."""
    path = tmp_path_factory.mktemp("packed") / "zeros"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as member:
                member.write(header((520 * 2**18,)))
                for _ in range(520):
                    member.write(bytes(2**20))
    return path.read_bytes()


@pytest.mark.parametrize("name", ["s.npz", "s.npy", "s.pt"])
def test_an_archive_is_held_to_what_it_expands_to(refused, packed, tmp_path, name):
    (tmp_path / name).write_bytes(packed)
    refused(tmp_path / name, TOO_LARGE)


@pytest.mark.parametrize(("shape", "end"), [([HUGE], 4 * HUGE), ([HUGE], 0), ([0, HUGE], 0)])
def test_a_safetensors_header_is_not_believed(refused, tmp_path, shape, end):
    text = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()
    (tmp_path / "s.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
    refused(tmp_path / "s.safetensors", "the sample")


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"x": torch.zeros(1).expand(HUGE)},
        lambda: {"x": torch.sparse_coo_tensor([[0]], [1.0], (HUGE,), check_invariants=True)},
        lambda: [{"x": torch.zeros(2**20)}] * 300,
    ],
    ids=["view", "sparse", "repeated"],
)
def test_torch_tensors_are_held_to_their_whole_size(refused, tmp_path, make):
    torch.save(make(), tmp_path / "s.pt")
    refused(tmp_path / "s.pt", TOO_LARGE)
