import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness.support import examples
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from everyshape.protocol.channel import Channel
from everyshape.protocol.tensor import Tensor

tensors = arrays.arrays(
    st.sampled_from(["float16", "float64", "uint8", "int64", "bool"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)


@examples(40)
@given(st.lists(tensors, max_size=3))
@example([np.arange(10**6).reshape(1000, 1000)])
def test_tensors_cross_a_channel_bit_for_bit(sent):
    ours, theirs = socket.socketpair()
    with ours, theirs, ThreadPoolExecutor(1) as pool:
        arriving = pool.submit(Channel(theirs).receive)
        Channel(ours).send({"nested": [Tensor.of(array.T) for array in sent]})
        received = arriving.result()["nested"]
    assert [(t.dtype, t.array.shape, t.array.tobytes()) for t in received] == [
        (array.dtype.name, array.T.shape, array.T.tobytes()) for array in sent
    ]


def test_a_message_that_is_cut_short_ends_the_channel():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.send(b"\x09\0\0\0\0\0\0\0[1,")
        ours.shutdown(socket.SHUT_WR)
        with pytest.raises(EOFError):
            Channel(theirs).receive()


@pytest.mark.parametrize("foreign", [np.int64(1), np.zeros(2), Path(), print])
def test_an_object_of_a_foreign_class_is_not_sent(foreign):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        with pytest.raises(TypeError, match="cannot send"):
            Channel(ours).send([foreign])
        Channel(ours).send((1, "next"))
        assert Channel(theirs).receive() == (1, "next")
