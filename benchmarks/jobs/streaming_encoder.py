"""A small WeNet conformer with random weights, streamed in chunks of 16 by WeNet's own export function."""

import functools
import importlib
import sys
import types
from unittest import mock

import torch
from wenet.transformer.encoder import ConformerEncoder

# That module reads checkpoints of every kind of model, some of which no longer import.
sys.modules["wenet.utils.init_model"] = mock.Mock()
export_encoder = importlib.import_module("wenet.bin.export_onnx_cpu").export_encoder

torch.manual_seed(0)
encoder = ConformerEncoder(
    80, 64, 4, 128, 2, causal=True, use_dynamic_chunk=True, cnn_module_norm="layer_norm"
)
settings = {
    "output_dir": ".", "batch": 1, "decoding_window": 67, "feature_size": 80, "chunk_size": 16, "left_chunks": -1,
    "num_blocks": 2, "head": 4, "output_size": 64, "cnn_module_kernel": 15, "context": 7, "subsampling_rate": 4,
}  # fmt: skip
# The function is older than torch's change of its default exporter.
with mock.patch.object(torch.onnx, "export", functools.partial(torch.onnx.export, dynamo=False)):
    export_encoder(types.SimpleNamespace(encoder=encoder.eval()), settings)
