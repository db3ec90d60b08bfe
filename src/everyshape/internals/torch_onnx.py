"""What everyshape relies on in the torch-onnx package, the forerunner of torch's dynamo exporter."""

# Where its two exporters are defined. `patch_torch` and the package's public names take them from there.
EXPORTS = (("torch_onnx._core", "export"), ("torch_onnx._patch", "_torch_onnx_export"))
