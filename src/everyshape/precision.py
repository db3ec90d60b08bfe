"""Take some nodes of a float16 or quantised graph back to float32. `everyshape fix` picks them; see docs/fix.md.

This needs onnx, and no torch.
"""

from everyshape.worker.graft import keep_float32

__all__ = ["keep_float32"]
