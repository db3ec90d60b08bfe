"""Run a script as Python would, and keep what each of its calls of `torch.onnx.export` was given and wrote."""
