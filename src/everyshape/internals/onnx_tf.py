"""What everyshape relies on in onnx-tf beyond its public API."""

from onnx_tf.handlers.backend.rnn_mixin import RNNMixin


def forget_recurrent_cells() -> None:
    """onnx-tf keeps the first recurrent cell that it builds, and would give it to every later graph."""
    for handler in RNNMixin.__subclasses__():
        handler.rnn_cell = None
